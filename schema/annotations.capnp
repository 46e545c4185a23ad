@0xd3a1c5e07b9f4261;
# The vocabulary of the other schema files. Use it as
#
#   using import "annotations.capnp".doc;
#
# A field is required unless it has $default or $optional. Never give a field a Cap'n Proto default
# (`= 1`): scalars are stored XORed with it, so editing it would change the meaning of saved files.

annotation doc @0xe1f0a7c2b3d49501 (*) :Text;
# The description that users read.

annotation default @0xe1f0a7c2b3d49502 (field) :Text;
# The value of a field that is left out, as YAML: "0.5", "[]", "{}", "adam".

annotation optional @0xe1f0a7c2b3d49503 (field) :Void;
# The field may be left out, and then reads as None. Only for text, lists and structs; an optional
# number or flag uses one of the boxes below.

annotation min @0xe1f0a7c2b3d49504 (field) :Float64;
annotation max @0xe1f0a7c2b3d49505 (field) :Float64;
annotation above @0xe1f0a7c2b3d49506 (field) :Float64;
annotation below @0xe1f0a7c2b3d49507 (field) :Float64;
# Inclusive and exclusive bounds of a number, or of each number in a list.

annotation minLength @0xe1f0a7c2b3d49508 (field) :UInt32;
annotation maxLength @0xe1f0a7c2b3d49509 (field) :UInt32;
# Bounds on the length of a list. A single value is always accepted as a list of one.

annotation path @0xe1f0a7c2b3d4950a (field) :Void;
# A file name, relative to the config file. It reads as an absolute path.

annotation shorthand @0xe1f0a7c2b3d4950b (field) :Void;
# In a struct, the field that a bare value sets: `dropout: 0.1`.
# In a union, the member that takes any value that names no other member: `padding: 1`, `padding: same`.

annotation map @0xe1f0a7c2b3d4950c (field) :Void;
# A list of structs with two fields, a text key and a value, that is written and read as a mapping.

annotation box @0xe1f0a7c2b3d4950d (struct) :Void;
# A struct that stands for its one field, `value`. Unlike a plain scalar, it can be absent.

annotation inline @0xe1f0a7c2b3d4950e (field) :Void;
# A struct whose fields are written and read as if they were the enclosing struct's own. One level only.

annotation folderOrName @0xe1f0a7c2b3d4950f (field) :Void;
# As $path if there is such a folder, or if it starts as only a path does. Otherwise it is plain text.

annotation internal @0xe1f0a7c2b3d49510 (field) :Void;
# Filled in for the model file. A config does not write it, and the reference leaves it out.

annotation joined @0xe1f0a7c2b3d49511 (field) :Void;
# Text that is written and read as a list of names. Stored files hold one name there, which is a list of one.

struct OptionalInt $box {
  value @0 :Int64;
}

struct OptionalFloat $box {
  value @0 :Float64;
}

struct OptionalBool $box {
  value @0 :Bool;
}
