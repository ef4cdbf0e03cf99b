// RUN: fusec-opt %s --split-input-file --verify-diagnostics

%a = fuse.constant 1.0 : <[2, 3], f32>
%b = fuse.constant 1.0 : <[3], f32>
// expected-error @+1 {{has an operand of rank 1, expected 2}}
%0 = fuse.map "add"(%a, %b) : !fuse.tensor<[2, 3], f32>, !fuse.tensor<[3], f32> -> !fuse.tensor<[2, 3], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
%b = fuse.constant 1.0 : <[2, 4], f32>
// expected-error @+1 {{cannot broadcast '!fuse.tensor<[2, 4], f32>' with the operands before it on axis 1}}
%0 = fuse.map "add"(%a, %b) : !fuse.tensor<[2, 3], f32>, !fuse.tensor<[2, 4], f32> -> !fuse.tensor<[2, 3], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has result type '!fuse.tensor<[3, 2], f32>', expected '!fuse.tensor<[2, 3], f32>'}}
%0 = fuse.map "exp"(%a) : !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[3, 2], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{applies the unknown function 'plus'}}
%0 = fuse.map "plus"(%a) : !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[2, 3], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has 1 operands, expected 2}}
%0 = fuse.map "add"(%a) : !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[2, 3], f32>

// -----

// expected-error @+1 {{maps 1 indices to 1, expected 2 to 1}}
%0 = fuse.iota affine_map<(d0) -> (d0)> : <[2, 3], f32>

// -----

// expected-error @+1 {{maps 2 indices to 2, expected 2 to 1}}
%0 = fuse.random affine_map<(d0, d1) -> (d0, d1)> stream 0 : <[2, 3], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{maps 1 indices to 1, expected 1 to 2}}
%0 = fuse.view %a at affine_map<(d0) -> (d0)> : <[2, 3], f32> -> <[2], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{folds with the unknown monoid 'mean'}}
%0 = fuse.reduce "mean"(%a) over [1] : !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[2, 1], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has 1 results, expected 3}}
%0 = fuse.reduce "moments"(%a) over [1] : !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[2, 1], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has 2 operands, expected 1 or 1}}
%0 = fuse.reduce "sum"(%a, %a) over [1] : !fuse.tensor<[2, 3], f32>, !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[2, 1], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has axis 0, expected ascending axes below 2}}
%0 = fuse.reduce "sum"(%a) over [1, 0] : !fuse.tensor<[2, 3], f32> -> !fuse.tensor<[1, 1], f32>

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has a live set over 1 indices, expected 2}}
%0 = fuse.contract %a, %a over [1] live affine_set<(d0) : (d0 >= 0)>
    : <[2, 3], f32>, <[2, 3], f32> -> <[2, 1], f32>

// -----

// expected-error @+1 {{has block arguments that differ from the signature's parameters}}
fuse.program "p" f32 #fuse.signature<params [<name = "x", type = !fuse.tensor<[2], f32>>]> {
  fuse.yield
}

// -----

fuse.program "p" f32 #fuse.signature<results [<name = "x", type = !fuse.tensor<[2], f32>>]> {
  // expected-error @+1 {{has 0 values, expected 1}}
  fuse.yield
}

// -----

fuse.program "p" f32 #fuse.signature<results [<name = "x", type = !fuse.tensor<[2], f32>>]> {
  %a = fuse.constant 1.0 : <[2, 3], f32>
  // expected-error @+1 {{yields '!fuse.tensor<[2, 3], f32>', expected '!fuse.tensor<[2], f32>'}}
  fuse.yield %a : !fuse.tensor<[2, 3], f32>
}

// -----

%a = fuse.constant 1.0 : <[2, 3], f32>
// expected-error @+1 {{has block arguments that differ from its inputs}}
fuse.group "g"(%a) : (!fuse.tensor<[2, 3], f32>) -> () {
  fuse.yield
}

// -----

%terms = fuse.constant 1.0 : <[8], f32>
%keys = fuse.constant 0.0 : <[7], i64>
// expected-error @+1 {{needs an i64 key for each term, or the results of a sort}}
%0 = fuse.scatter "sum" %terms[%keys] of affine_map<() -> (8)> at affine_map<(d0) -> (d0)> into %terms
    : (!fuse.tensor<[8], f32>, !fuse.tensor<[7], i64>, !fuse.tensor<[8], f32>) -> !fuse.tensor<[8], f32>

// -----

%terms = fuse.constant 1.0 : <[8], f32>
%keys = fuse.constant 0.0 : <[8], i64>
// expected-error @+1 {{needs a base of its result's shape}}
%0 = fuse.scatter "sum" %terms[%keys] of affine_map<() -> (8)> at affine_map<(d0) -> (d0)>
    : (!fuse.tensor<[8], f32>, !fuse.tensor<[8], i64>) -> !fuse.tensor<[8], f32>
