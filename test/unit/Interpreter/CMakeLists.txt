fusec_unit_test(Interpreter MLIR LINK FusecInterpreter MLIRParser)
