@0xb84f61d0a29c7e15;
# What a model remembers of its training data.
#
# A table reaches the graph as `numbers` (float32, NaN for missing) and `categories` (int32, 0 for a rare or
# unseen value), each holding its columns in the order of `columns`.

using import "annotations.capnp".OptionalInt;
using import "annotations.capnp".default;
using import "annotations.capnp".doc;
using import "annotations.capnp".optional;

struct Preprocessing {
  kind @0 :DataKind $doc("What the model was trained on.");
  target @1 :Target $doc("What it predicts.");
  columns @2 :List(Column) $doc("The input columns of a table or series.");
  tableFormat @3 :TableFormat $doc("How the training table was written.");
  series @4 :Series $doc("How the rows of a series become windows.");
  arrayShape @5 :List(UInt32) $doc("The shape of one array or image.");
  arrayDtype @6 :Text $doc("float32; uint8 for images, which are divided by 255; int32 for tokens.");
  vocabularySize @7 :UInt32 $doc("One more than the largest token allowed.");
  pixelRange @8 :List(Float64) $default("[]")
    $doc("Black and white in image files of more than 8 bits. Empty for the full scale of each file's type.");
  arrayBounds @9 :List(Float64) $default("[]")
    $doc("For float arrays, as a Number's bounds: a pair for each column, or one pair in all.");
  alignsTargets @10 :Bool
    $doc("Whether augmentation moves an image target of any size, and blanks what a shift uncovers.");
  paddingToken @11 :OptionalInt $optional $doc("The token that is masked at either end of a row, if any is.");
  isTiled @12 :Bool $default("false") $doc("Whether paired images keep their own scale, and are not resized.");
  crop @13 :Float64 $default("0") $doc("As that of the `resize` layer, for image files. 0 stretches them.");
  filter @14 :Text $default("''") $doc("As that of the `resize` layer. Empty is bilinear, after a rougher decoding.");
}

enum DataKind {
  table @0;
  arrays @1;
  images @2;
  series @3;
  text @4;
}

struct Target {
  kind @0 :TargetKind $doc("The task.");
  names @1 :List(Text) $doc("The target columns; `label` for arrays, images and soft labels.");
  shape @2 :List(UInt32) $doc("The shape of one example's target; empty for a single class.");
  dtype @3 :Text $doc("float32; int32 for classes; uint8 for images.");
  classes @4 :List(Text) $doc("Class labels as written. For a single yes/no target: no, then yes.");
  offsets @5 :List(Float64) $doc("Values are stored as (value - offset) / unit.");
  units @6 :List(Float64) $doc("See offsets.");
  means @7 :List(Float64) $doc("The network learns (stored - mean) / deviation.");
  deviations @8 :List(Float64) $doc("See means.");
  relative @9 :Bool $doc("Whether a window's last value takes the place of the mean.");
  logUnits @10 :List(Float64) $default("[]")
    $doc("Where not 0, the signed log(1 + |stored| / logUnit) takes the place of the stored value.");
  floors @11 :List(Float64) $default("[]") $doc("The lowest predictions, in stored units.");
  perStep @12 :Bool $doc("Whether the first axis is the steps of a padded input. Only real steps then count.");
  isImage @13 :Bool $default("false") $doc("Whether it is a mask or a picture that an image file holds.");
  isBlurred @14 :Bool $default("false") $doc("Whether a mask's pixel has the class of the nearest colour.");
  ignoredLabel @15 :Text $default("") $doc("What a mask's unlabelled pixels hold. They are stored as class -1.");
  heads @16 :List(Target) $default("[]") $doc("For the kind `heads`, the target of each.");
  separator @17 :Text $default("''") $doc("For the kind `multiLabel`, what stands between a cell's labels.");
  power @18 :Float64 $default("0") $doc("For the kind `logMean`, that of its Tweedie deviance.");
  levels @19 :List(Float64) $default("[]") $doc("For the kind `quantiles`, in rising order.");
  thresholds @20 :List(Float64) $default("[]")
    $doc("The probability above which a class, or each label, is predicted. Empty for the likelier.");
  thresholdClass @21 :Text $default("''") $doc("Of two classes, the one that the threshold is about.");
  centreSteps @22 :UInt32 $default("0")
    $doc("If each window of a series has its own scale, its centre is the mean of this many last steps.");
}

enum TargetKind {
  classes @0;
  softLabels @1;
  yesNo @2;
  values @3;
  heads @4;
  multiLabel @5;
  nextToken @6;
  logMean @7;
  quantiles @8;
}

struct Column {
  name @0 :Text $doc("The column's name.");
  type @1 :Text $doc("number, category, boolean, date, text, subwords or image.");
  dateOrder @2 :Text $doc("day_first, month_first, year_first, or empty where no date needed one.");
  numbers @3 :List(Number) $doc("One for a number or boolean, and one for each calendar feature of a date.");
  categories @4 :List(Text) $doc("The known categories, or a text's vocabulary, whose indexes count from 1.");
  embeddingSize @5 :UInt32 $doc("The width of the embedding; 0 for one-hot.");
  shape @6 :List(UInt32) $default("[]") $doc("One stored row of a text or an image.");
  ngramWeights @7 :List(Float64) $default("[]") $doc("What each n-gram counts for in a bag.");
  dtype @8 :Text $default("''") $doc("For an image: uint8, or float32 for more than 8 bits.");
  pixelRange @9 :List(Float64) $default("[]") $doc("For an image, as that of Preprocessing.");
  tokenizer @10 :Text $default("''")
    $doc("For a text: words, characters, or empty for a bag of n-grams. For subwords, a tokenizer.json.");
  crop @11 :Float64 $default("0") $doc("For an image, as that of Preprocessing.");
  filter @12 :Text $default("''") $doc("For an image, as that of Preprocessing.");
  paddingToken @13 :UInt32 $default("0") $doc("For subwords, the id that fills the end of a row.");
}

struct Number {
  part @0 :Text $doc("A date's calendar feature.");
  offset @1 :Float64 $doc("The graph takes (value - offset) / unit; the fields below are in those units.");
  unit @2 :Float64 $doc("See offset.");
  encoding @3 :Text $doc("standard, log, quantile, piecewise_linear, robust or periodic.");
  fill @4 :Float64 $doc("What replaces a missing value.");
  missingShare @5 :Float64 $doc("The share of training rows with no value. Above 0, a feature flags them.");
  edges @6 :List(Float64) $doc("The edges of the bins.");
  levels @7 :List(Float64) $doc("quantile: each edge's rank. piecewise_linear: each bin's mean.");
  mean @8 :Float64 $doc("Subtracted from the value, its logarithm or its rank.");
  deviation @9 :Float64 $doc("Divides the result. 0 for a constant column, whose feature is always 0.");
  bounds @10 :List(Float64) $default("[]") $doc("The training range and a margin. Empty if unknown.");
}

struct TableFormat {
  encoding @0 :Text $doc("The text encoding.");
  sheet @1 :Text $doc("The sheet that the config named.");
  header @2 :List(Text) $doc("The names of the columns of a file with no header row.");
  missing @3 :List(Text) $doc("Further markers of a missing value.");
  decimal @4 :Text $doc("point, comma, or empty where no number had one.");
  separator @5 :Text $default("''") $doc("What stood between the cells of a text file.");
  notations @6 :List(Notation) $default("[]") $doc("For each column whose cells cannot be read one by one.");
  missingIn @7 :List(ColumnMarkers) $default("[]") $doc("Markers that hold for one column only.");
  checksTotals @8 :Bool $doc("Whether totals were told by their sums. Format 1 went by the last row's label.");
}

struct ColumnMarkers {
  column @0 :Text $doc("The column's name.");
  markers @1 :List(Text) $doc("Its markers of a missing value.");
}

struct Notation {
  column @0 :Text $doc("The column's name.");
  unit @1 :Text $doc("The unit or currency of its numbers. h:mm or m:ss for times, which are read as seconds.");
  period @2 :Text $doc("quarter or week for the 3 of 3-2024; month where Mar-24 is a month and its year.");
  firstYear @3 :UInt32 $doc("The earliest year that two digits can mean; 0 for 1969.");
  localTimes @4 :Bool $doc("Whether the name of a zone is passed over, since it has no single offset.");
}

struct Series {
  window @0 :UInt32 $doc("Rows that the network sees.");
  horizon @1 :UInt32 $doc("Rows that it forecasts.");
  time @2 :List(Text) $doc("The columns that give a row's time.");
  group @3 :Text $doc("The column that tells series apart.");
  dateOrder @4 :Text $doc("As for a column.");
  step @5 :Float64 $doc("The usual distance between rows.");
  stepUnit @6 :Text
    $doc("number, second, weekday, month, month_end, month_first_weekday or month_last_weekday.");
  season @7 :UInt32 $doc("After how many rows it repeats itself. 0 and 1 mean never.");
  slots @8 :List(Float64) $default("[]")
    $doc("If rows keep to opening hours, those times, in seconds from the start of a week on Thursday.");
  dayOfMonth @9 :UInt32 $default("0") $doc("The day of monthly rows, which a shorter month may lack.");
  moreGroups @10 :List(Text) $default("[]") $doc("Further columns that tell series apart.");
  future @11 :List(Text) $default("[]") $doc("The columns that are known ahead.");
  constants @12 :List(Text) $default("[]") $doc("Those that are constant within each series.");
  isSigned @13 :Bool $default("false") $doc("Whether windows have their own scale, and a training target was negative.");
}
