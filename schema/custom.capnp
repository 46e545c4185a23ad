@0xc7e41b9a52d3f688;

using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".internal;
using import "annotations.capnp".map;
using import "annotations.capnp".optional;
using import "annotations.capnp".shorthand;

struct CustomConfig $doc("Your own Python function, declared with `@trainer.layer` or `@trainer.loss`.") {
  function @0 :Text $shorthand $doc("Its name. The command's `--code` gives its file.");
  options @1 :List(OptionEntry) $map $default("{}") $doc("Its keyword arguments, such as `{gamma: 2}`.");
  traces @2 :List(Trace) $optional $internal $doc("One for each shape of input that made it act differently.");
  like @3 :Text $optional $internal $doc("The built-in loss whose output and target a loss takes.");
}

struct OptionEntry {
  name @0 :Text $doc("The argument's name.");
  value @1 :Text $doc("A number, true or false, or text.");
}

struct Trace $doc("What a function did. The last operation gives its result.") {
  prediction @0 :List(Operation) $default("[]") $doc("In prediction.");
  training @1 :List(Operation) $default("[]") $doc("In training, if that differs.");
}

struct Operation $doc("One of those in trainer/layers/custom/operations.py, which checks it.") {
  name @0 :Text $doc("Its name.");
  inputs @1 :List(Int32) $default("[]") $doc("The earlier operations whose results it reads.");
  sizes @2 :List(Int32) $default("[]") $doc("Its axes, lengths and indexes.");
  values @3 :List(Float64) $default("[]") $doc("A constant's values, or a parameter's first.");
  text @4 :Text $default("''") $doc("A parameter's name, or an einsum's equation.");
}
