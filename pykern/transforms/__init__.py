"""IR to IR, one transform a file. Each changes a kernel in place; `pykern.compiler.pipeline` orders them."""
