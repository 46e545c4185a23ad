@0xc7e2b9a4d15f8a33;
# Where the data is, how it is split, and how it becomes the network's input.

using import "annotations.capnp".below;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".inline;
using import "annotations.capnp".joined;
using import "annotations.capnp".map;
using import "annotations.capnp".max;
using import "annotations.capnp".maxLength;
using import "annotations.capnp".min;
using import "annotations.capnp".minLength;
using import "annotations.capnp".optional;
using import "annotations.capnp".OptionalInt;
using import "annotations.capnp".shorthand;
using file = import "annotations.capnp".path;

struct DataConfig $doc("The data to train on.") {
  union {
    table @0 :TableConfig $doc("A table with one row an example.");
    arrays @1 :ArraysConfig $doc("Arrays of inputs and targets.");
    images @2 :ImagesConfig $doc("Image files: in one folder a class, or paired by name with masks or other images.");
    series @3 :SeriesConfig $doc("A table with one row a time step.");
    text @4 :TextConfig $doc("A file of running text, whose next character is to be predicted.");
  }
}

struct SplitConfig $doc("Which rows are held out. A series is always split by time, and a text holds out its end.") {
  validation @0 :Float64 $default("0.1") $min(0) $below(1)
    $doc("Share of rows that choose the best weights.");
  test @1 :Float64 $default("0.1") $min(0) $below(1)
    $doc("Share of rows that give the final score.");
  stratify @2 :Bool $default("true")
    $doc("Whether a random split keeps each class's share.");
  group @3 :Text $optional
    $doc("A table's column whose equal values stay in one split, such as a patient.");
  time @4 :Text $optional
    $doc("A table's column by which the latest rows are held out.");
  groupDuplicates @5 :Bool $default("true")
    $doc("Whether a random split keeps copies of an example on one side.");
  folds @6 :UInt32 $default("0") $max(100)
    $doc("Train a network for each of this many folds, which take the place of `validation`, and average them.");
  backtest @7 :UInt32 $default("0") $max(10000)
    $doc("Score on this many of each series' latest horizons, in the place of `test`, then train on all the history.");
}

struct TableConfig $doc("A table with one row an example.") {
  path @0 :Text $file $optional
    $doc("Delimited text such as CSV, JSON, JSON Lines, Parquet or a workbook. It may be compressed. Required, unless Python passes `data`.");
  testPath @1 :Text $file $optional
    $doc("A file of test rows. It replaces `split.test`.");
  validationPath @14 :Text $file $optional
    $doc("A file of validation rows. It replaces `split.validation`.");
  target @2 :List(Text) $minLength(1)
    $doc("The column to predict, or several.");
  multiLabel @16 :List(SeparatorEntry) $map $default("{}")
    $doc("Targets with several labels in a cell, and what separates them, such as `{tags: ';'}`.");
  ignore @3 :List(Text) $default("[]")
    $doc("Columns to leave out.");
  columns @4 :List(Text) $default("[]")
    $doc("The names of all columns, for a file with no header row.");
  types @5 :List(TypeEntry) $map $default("{}")
    $doc("Types of columns, such as `{zip: category}`. The others are inferred.");
  missing @6 :List(Text) $default("[]")
    $doc("Further markers of a missing value. Numbers match by value.");
  missingIn @13 :List(MissingEntry) $map $default("{}")
    $doc("Markers that hold for one column only, such as `{age: [999]}`.");
  encoding @7 :Text $default("utf-8")
    $doc("The encoding of a text file that has no byte order mark.");
  sheet @8 :Text $optional
    $doc("The sheet of a workbook. Left out, the first that has the target.");
  decimal @9 :DecimalMark $default("auto")
    $doc("The decimal mark, for a file whose numbers do not settle it.");
  dateOrder @10 :DateOrder $default("auto")
    $doc("How to read 01/02/2024, for a column whose dates do not settle it.");
  weights @11 :Text $optional
    $doc("A column that says how much each row counts in training.");
  features @12 :FeaturesConfig $default("{}")
    $doc("How columns become the network's input.");
  augment @15 :AugmentConfig $default("{}")
    $doc("Random changes to the training images of image columns.");
}

struct SeriesConfig $doc("A table with one row a time step.") {
  table @0 :TableConfig $inline
    $doc("The keys of a table.");
  time @1 :List(Text) $maxLength(6) $default("[]")
    $doc("A date or number column, or year, month, day, hour... columns. Left out, the file's order.");
  group @2 :Text $joined $optional
    $doc("The column or columns that tell several series apart.");
  window @3 :UInt32 $default("24") $min(1) $max(100000)
    $doc("How many rows the network sees.");
  horizon @4 :UInt32 $default("1") $min(1) $max(100000)
    $doc("How many following rows it forecasts.");
  season @5 :OptionalInt $optional $min(1) $max(100000)
    $doc("After how many rows a series repeats itself, or 1 for never. Left out, from the calendar or the data.");
  scaling @6 :SeriesScaling $default("auto")
    $doc("`window` puts each window on its own scale, and masks what it lacks. `auto` does so with `future` or a backtest.");
  future @7 :List(Text) $default("[]")
    $doc("Columns that are known ahead, such as a price or a holiday. The network also sees them at the steps that it forecasts.");
}

enum SeriesScaling {
  auto @0;
  window @1;
}

struct TextConfig $doc("A file of running text, for a language model.") {
  path @0 :Text $file
    $doc("Plain text. It may be compressed.");
  testPath @1 :Text $file $optional
    $doc("A file of test text. It replaces `split.test`.");
  validationPath @2 :Text $file $optional
    $doc("A file of validation text. It replaces `split.validation`.");
  encoding @3 :Text $default("utf-8")
    $doc("The encoding of a file that has no byte order mark.");
  window @4 :UInt32 $default("128") $min(2) $max(8192)
    $doc("How many characters an example has.");
  stride @5 :OptionalInt $optional $min(1) $max(10000000)
    $doc("An epoch trains on one window, at a random place, for every this many characters. Left out, `window`.");
  maxVocabulary @6 :OptionalInt $optional $min(2) $max(1000000)
    $doc("Keep this many of the commonest characters, and take the others for unknown. Left out, all.");
}

struct ArraysConfig $doc("Arrays from IDX (gzipped or not), `.npy` or `file.npz:key`.") {
  inputs @0 :Text $file $optional
    $doc("One example along the first axis. uint8 with three or more axes is images. Required, unless Python passes `data`.");
  targets @1 :Text $file $optional
    $doc("Class labels, soft labels, zeros and ones, or values. Required with `inputs`.");
  testInputs @2 :Text $file $optional
    $doc("Test inputs. They replace `split.test`.");
  testTargets @3 :Text $file $optional
    $doc("The targets of the test inputs.");
  validationInputs @7 :Text $file $optional
    $doc("Validation inputs. They replace `split.validation`.");
  validationTargets @8 :Text $file $optional
    $doc("The targets of the validation inputs.");
  weights @4 :Text $file $optional
    $doc("How much each example counts in training.");
  augment @5 :AugmentConfig $default("{}")
    $doc("Random changes to training images.");
  paddingToken @6 :PaddingToken $default("auto")
    $doc("The token that fills the ends of shorter sequences, and is masked: a number, `auto` or `none`.");
}

struct PaddingToken $doc("Which token is padding.") {
  union {
    auto @0 :Void $doc("The token that only ever fills the ends of rows, if there is one.");
    none @1 :Void $doc("Every token is a symbol.");
    token @2 :Int32 $shorthand $max(999999999) $doc("This one, from 0 up, where it stands at either end of a row.");
  }
}

struct ImagesConfig $doc("Image files, in one folder a class.") {
  path @0 :Text $file
    $doc("The folder that holds the class folders or, with `targets`, the input images.");
  testPath @1 :Text $file $optional
    $doc("A like folder of test images. It replaces `split.test`.");
  size @2 :List(UInt32) $optional $minLength(1) $maxLength(2) $min(1) $max(4096)
    $doc("Height and width, or one number for both. Left out, the usual size, scaled down to 128.");
  channels @3 :OptionalInt $optional $min(1) $max(3)
    $doc("1 for grey or 3 for colour. Left out, 1 if every training image is grey.");
  augment @4 :AugmentConfig $default("{}")
    $doc("Random changes to training images.");
  targets @5 :Text $file $optional
    $doc("A folder with a mask or a picture for each image.");
  testTargets @6 :Text $file $optional
    $doc("The targets of the images in `test_path`.");
  validationPath @7 :Text $file $optional
    $doc("A like folder of validation images. It replaces `split.validation`.");
  validationTargets @8 :Text $file $optional
    $doc("The targets of the images in `validation_path`.");
  fit @9 :ImageFit $default("auto")
    $doc("How paired images are brought to `size`. `auto` resizes those with masks, and tiles the others.");
  ignoreLabel @10 :Text $optional
    $doc("The value or colour of a mask's unlabelled pixels, or `none`. Left out, 255 among class numbers, or Pascal VOC's.");
}

enum ImageFit {
  auto @0;
  resize @1;
  tile @2;
}

struct AugmentConfig $doc("Random changes to each training image, drawn anew at every step.") {
  flip @0 :Bool $default("false")
    $doc("Mirrors half of the images left to right.");
  shift @1 :UInt32 $default("0") $max(4096)
    $doc("Moves an image by up to this many pixels each way, filling with black.");
  brightness @2 :Float64 $default("0") $min(0) $max(1)
    $doc("Multiplies an image by a factor within this distance of 1.");
  cutout @3 :UInt32 $default("0") $max(4096)
    $doc("Blacks out a square with this side.");
  crop @4 :Float64 $default("0") $min(0) $below(1)
    $doc("Cuts up to this fraction off the height and width, at a random place, and enlarges the rest to fit.");
  rotation @5 :Float64 $default("0") $min(0) $max(180)
    $doc("Turns an image by up to this many degrees either way, filling with black.");
  invariantTargets @6 :Bool $default("false")
    $doc("Says that several numbers as targets hold no points, boxes or angles, so the images may be moved.");
}

struct FeaturesConfig $doc("How a table's columns become the network's input.") {
  numbers @0 :NumberEncoding $default("standard")
    $doc("The encoding of number columns.");
  categories @1 :CategoryEncoding $default("one_hot")
    $doc("The encoding of category columns.");
  columns @2 :List(EncodingEntry) $map $default("{}")
    $doc("Encodings of single columns, such as `{income: log}`.");
  bins @3 :UInt32 $default("128") $min(1) $max(4096)
    $doc("The most bins of a quantile or piecewise-linear column.");
  embeddingSize @4 :UInt32 $default("16") $min(1) $max(4096)
    $doc("The width of an embedded column.");
  minCount @5 :UInt32 $default("2") $min(1)
    $doc("Categories in fewer training rows than this are pooled, and such n-grams and words unknown.");
  maxCategories @6 :UInt32 $default("256") $min(1) $max(100000)
    $doc("A one-hot column keeps this many of its commonest categories and pools the rest.");
  maxVocabulary @7 :OptionalInt $optional $min(1) $max(1000000)
    $doc("A text column keeps this many of its commonest n-grams, words or characters. Left out, 50,000.");
  textSize @8 :OptionalInt $optional $min(1) $max(4096)
    $doc("The width of the vector that a text column gives the network, whole or at each step. Left out, 128.");
  imageSize @9 :List(UInt32) $optional $minLength(1) $maxLength(2) $min(1) $max(4096)
    $doc("Height and width of image columns, or one number for both. Left out, the usual size, up to 128.");
  textLength @10 :OptionalInt $optional $min(1) $max(20000)
    $doc("How many words or characters of a text are read. Left out, enough for 99% of the texts, up to 1,024.");
}

struct TypeEntry {
  column @0 :Text $doc("The column's name.");
  type @1 :ColumnType $doc("Its type.");
}

struct SeparatorEntry {
  column @0 :Text $doc("The column's name.");
  separator @1 :Text $doc("What stands between two labels.");
}

struct MissingEntry {
  column @0 :Text $doc("The column's name.");
  markers @1 :List(Text) $doc("Its markers of a missing value.");
}

struct EncodingEntry {
  column @0 :Text $doc("The column's name.");
  encoding @1 :ColumnEncoding $doc("Its encoding.");
}

enum ColumnType {
  number @0;
  category @1;
  boolean @2;
  date @3;
  text @4;
  image @5;
}

enum NumberEncoding {
  standard @0;
  quantile @1;
  log @2;
  piecewiseLinear @3;
  robust @4;
  periodic @5;
}

enum CategoryEncoding {
  oneHot @0;
  embedding @1;
}

enum ColumnEncoding {
  standard @0;
  quantile @1;
  log @2;
  piecewiseLinear @3;
  oneHot @4;
  embedding @5;
  ngrams @6;
  words @7;
  characters @8;
  robust @9;
  periodic @10;
}

enum DecimalMark {
  auto @0;
  point @1;
  comma @2;
}

enum DateOrder {
  auto @0;
  dayFirst @1;
  monthFirst @2;
  yearFirst @3;
}
