"""One pass a file. Each changes a kernel in place; `pykern.ir.pipeline` orders them."""
