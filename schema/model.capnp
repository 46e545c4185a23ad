@0xb7e4c91a52f08d33;
# Model files and checkpoints. Fields are only ever added; docs/model-file.md gives the rules.

using import "annotations.capnp".above;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".map;
using import "annotations.capnp".optional;
using import "config.capnp".Config;
using import "config.capnp".HeadEntry;
using import "layers.capnp".Layer;
using import "losses.capnp".Loss;
using import "preprocessing.capnp".Preprocessing;

struct ModelFile {
  magic @0 :UInt64 $doc("The bytes 0x89 TRAINER.");
  formatVersion @1 :UInt32;
  crc32 @2 :UInt32 $doc("Of the whole file, less this field and the next.");
  size @3 :UInt64 $doc("The file's length in bytes.");
  definition @4 :Definition;
  weights @5 :List(Tensor) $doc("Parameters and running statistics.");
  checkpoint @6 :Checkpoint $optional;
}

struct Definition $doc("All that prediction needs, apart from the weights.") {
  layers @0 :List(Layer);
  loss @1 :Loss $optional $doc("Absent where there are heads.");
  preprocessing @2 :Preprocessing;
  baseline @3 :Tensor $doc("The best constant prediction for the training rows.");
  epoch @4 :UInt32 $default("0") $doc("How many whole epochs the weights were trained for.");
  positive @5 :Text $default("''") $doc("Of two classes, the one that scores are about. Empty for the second.");
  heads @6 :List(HeadEntry) $map $default("{}") $doc("Their baselines lie side by side in `baseline`.");
  recipes @7 :List(Recipe) $default("[]") $doc("Those of an ensemble, which has no layers of its own.");
  calibrations @8 :List(Calibration) $default("[]") $doc("For an ensemble, one for each head, or just one.");
  ruleWeights @9 :List(Float64) $default("[]")
    $doc("Of seasonal naive and exponential smoothing in a forecast. The network has the rest.");
  width @10 :Float64 $default("0")
    $doc("With rule weights, the factor on the weighted mean of the network's band and the rules'.");
}

struct Recipe $doc("Networks that differ only in their weights, whose names start with `name/fold/`.") {
  name @0 :Text;
  definition @1 :Definition;
  folds @2 :UInt32 $doc("How many networks.");
  weights @3 :List(Float64) $doc("The recipe's weight in the blend, for each head, or just one.");
}

struct Calibration $doc("A classifier's blended logits are divided by the temperature, and the offsets added.") {
  temperature @0 :Float64 $above(0);
  offsets @1 :List(Float64) $doc("One for each output, or none.");
  margin @2 :Float64 $default("0")
    $doc("How far a blend of values may be from its trees' value; on a log scale, as a fraction. 0 is any.");
}

struct Tensor {
  name @0 :Text;
  shape @1 :List(UInt32);
  type @2 :ElementType;
  chunks @3 :List(Data) $doc("Little-endian values in row-major order, cut into pieces of any size.");
}

enum ElementType {
  float32 @0;
  int32 @1;
  float64 @2;
}

struct Checkpoint $doc("What resuming needs beyond the latest weights.") {
  config @0 :Config;
  dataFingerprint @1 :Text;
  state @2 :List(Tensor) $doc("Optimizer state, counters and the running loss.");
  bestWeights @3 :List(Tensor) $doc("Empty until an epoch has been validated.");
  history @4 :Text $doc("The lines of history.jsonl.");
  epochSeconds @5 :Float64 $doc("Time spent so far on the unfinished epoch.");
  lengths @6 :List(UInt32) $default("[]") $doc("What batches of sequences are cut to, longest first, if they are.");
}
