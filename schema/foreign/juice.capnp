@0xe129bca095208652;
# The layout of a model saved by Juice, 0.3.0 and later. Only ordinals and types are on the wire.

struct Model {
  name @0 :Text;
  network @1 :Layer;
  weights @2 :List(Weight);
}

struct Weight {
  name @0 :Text;
  tensor @1 :Tensor;
}

struct Tensor {
  shape @0 :List(UInt64);
  values @1 :List(Float32);
}

struct Layer {
  name @0 :Text;
  union {
    convolution @1 :Convolution;
    linear @2 :Linear;
    logSoftmax @3 :Void;
    pooling @4 :Pooling;
    sequential @5 :Sequential;
    softmax @6 :Void;
    relu @7 :Void;
    sigmoid @8 :Void;
    negativeLogLikelihood @9 :NegativeLogLikelihood;
    reshape @10 :Reshape;
    tanh @15 :Void;
    dropout @16 :Dropout;
    meanSquaredError @17 :Void;
    rnn @18 :AnyPointer;
  }
  outputs @11 :List(Text);
  inputs @12 :List(Text);
  sharedWeights @13 :List(SharedWeight);
  propagatesDown @14 :List(Bool);
}

struct SharedWeight {
  name @0 :Text;
}

struct Convolution {
  channels @0 :UInt64;
  kernel @1 :List(UInt64);
  stride @2 :List(UInt64);
  padding @3 :List(UInt64);
}

struct Linear {
  outputSize @0 :UInt64;
}

struct Pooling {
  mode @0 :PoolingMode;
  kernel @1 :List(UInt64);
  stride @2 :List(UInt64);
  padding @3 :List(UInt64);
}

enum PoolingMode {
  max @0;
  average @1;
}

struct Sequential {
  layers @0 :List(Layer);
  inputs @1 :List(Input);
  forcesBackward @2 :Bool;
}

struct Input {
  name @0 :Text;
  shape @1 :List(UInt64);
}

struct NegativeLogLikelihood {
  numClasses @0 :UInt64;
}

struct Reshape {
  shape @0 :List(UInt64);
}

struct Dropout {
  probability @0 :Float32;
  seed @1 :UInt64;
}
