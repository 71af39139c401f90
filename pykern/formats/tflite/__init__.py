"""Import of `.tflite` files."""
