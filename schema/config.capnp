@0x9c5d27f0e3b6a814;
# A whole config.

using import "annotations.capnp".OptionalFloat;
using import "annotations.capnp".above;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".map;
using import "annotations.capnp".max;
using import "annotations.capnp".min;
using import "annotations.capnp".minLength;
using import "annotations.capnp".optional;
using import "annotations.capnp".path;
using import "annotations.capnp".shorthand;
using import "data.capnp".DataConfig;
using import "data.capnp".FeaturesConfig;
using import "data.capnp".SplitConfig;
using import "layers.capnp".Layer;
using import "losses.capnp".Loss;
using import "losses.capnp".Threshold;
using import "optimizers.capnp".Optimizer;

struct Config $doc("The top level of a config file.") {
  seed @0 :UInt32 $default("0") $doc("Decides the split, the first weights, shuffling and dropout.");
  backend @1 :Backend $default("native") $doc("Where to compute. `gpu` takes the best GPU present.");
  data @2 :DataConfig;
  split @3 :SplitConfig $default("{}");
  layers @4 :List(Layer) $default("[]")
    $doc("The network, from its input to its output. Needed, unless every member has its own.");
  loss @5 :Loss $optional $doc("Decides the task. Left out, it follows from the target and the last layer.");
  optimizer @6 :Optimizer $default("adam");
  training @7 :TrainingConfig $default("{}");
  positive @8 :Text $optional
    $doc("Of two classes, the one that scores are about. Left out, the yes of yes/no labels, or the rarer.");
  precision @9 :Precision $default("float32")
    $doc("`bfloat16` lets training round the operands of its products, on [devices that gain](backends.md#precision). Elsewhere it changes nothing.");
  heads @10 :List(HeadEntry) $map $optional
    $doc("A head for each of a table's targets, by the column's name. `layers` is then what they share.");
  members @11 :List(MemberEntry) $map $optional
    $doc("Recipes by name. Each is trained on each fold, and the model is their weighted mean.");
  threshold @12 :Threshold $optional
    $doc("For two classes or yes/no labels: a number, or a metric to choose it for. Left out, the likelier wins.");
  tune @13 :List(SearchEntry) $map $optional
    $doc("What `trainer tune` searches, by dotted path. Training takes no notice of it.");
}

struct SearchEntry {
  path @0 :Text $doc("As for `--set`. A `*` stands for every layer or member that has the option.");
  search @1 :Search $doc("Its values.");
}

struct Search $doc("The values that an option may take in a search: some choices, or a range.") {
  choices @0 :List(Text) $default("[]") $shorthand $doc("Each is YAML. One that is a list or a mapping goes in quotes.");
  min @1 :OptionalFloat $optional $doc("The lowest value of a range.");
  max @2 :OptionalFloat $optional $doc("The highest.");
  log @3 :Bool $default("false") $doc("Spread the trials evenly over the range's logarithm.");
}

struct MemberEntry {
  name @0 :Text $doc("Any name.");
  member @1 :Member $doc("Its recipe.");
}

struct Member $doc("One recipe of an ensemble. Whatever it leaves out comes from the top level.") {
  features @0 :FeaturesConfig $optional $doc("Options that replace those of the table's `features`.");
  layers @1 :List(Layer) $optional $minLength(1) $doc("Its network.");
  loss @2 :Loss $optional $doc("Its loss.");
  optimizer @3 :Optimizer $optional $doc("Its optimizer.");
  training @4 :TrainingConfig $optional $doc("Options that replace those of the top level's `training`.");
}

struct HeadEntry {
  target @0 :Text $doc("A target column.");
  head @1 :Head $doc("How it is predicted.");
}

struct Head $doc("The end of the network for one target.") {
  layers @0 :List(Layer) $optional $minLength(1)
    $doc("They follow the shared layers. Left out, a linear layer and any activation that the loss needs.");
  loss @1 :Loss $optional $doc("Left out, it follows from the target and the head's last layer.");
  weight @2 :Float64 $default("1") $min(0) $max(1e6) $doc("What this head's loss counts for in the total.");
  positive @3 :Text $optional $doc("Of two classes, the one that scores are about.");
  threshold @4 :Threshold $optional $doc("For two classes or yes/no labels, as at the top level.");
}

enum Precision {
  float32 @0;
  bfloat16 @1;
}

enum Backend {
  native @0;
  gpu @1;
  cuda @2;
  wgpu @3;
  reference @4;
}

struct TrainingConfig $doc("How long to train, and from where.") {
  epochs @0 :Int32 $default("20") $min(1) $doc("The most passes over the training rows.");
  batchSize @1 :Int32 $default("32") $min(1) $doc("Rows in each step. An epoch's last batch may be shorter.");
  checkpointSeconds @2 :Float64 $default("60") $above(0) $doc("Time between checkpoints.");
  earlyStopping @3 :EarlyStoppingConfig $optional
    $doc("Left out, every epoch runs and the lowest validation loss picks the best weights.");
  startFrom @4 :Text $optional $path
    $doc("A model whose weights start each layer that has the same name and shape here.");
  averageEpochs @5 :Float64 $default("0") $min(0) $max(1e9)
    $doc("Validate and keep a running mean of the weights over about this many epochs. 0 turns it off.");
}

struct EarlyStoppingConfig $doc("Stops a run that no longer improves on the validation rows.") {
  patience @0 :Int32 $default("10") $min(1) $shorthand $doc("Stop after this many epochs with no improvement.");
  metric @1 :Metric $default("loss") $doc("What must improve. It also picks the best weights.");
  minDelta @2 :Float64 $default("0") $min(0) $doc("A change of this much or less is no improvement.");
  head @3 :Text $optional $doc("The head whose metric it is. Left out, the loss is the total of all heads.");
}

enum Metric {
  loss @0;
  accuracy @1;
  precision @2;
  recall @3;
  f1 @4;
  rocAuc @5;
  rmse @6;
  mae @7;
  r2 @8;
  averagePrecision @9;
  iou @10;
  dice @11;
  psnr @12;
  bitsPerCharacter @13;
  deviance @14;
  pinball @15;
}
