fusec_unit_test(Runtime LINK FusecRuntime MockDriver)
