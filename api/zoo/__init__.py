"""`ttc zoo`: compiles and runs the models of `ttc.models`."""
