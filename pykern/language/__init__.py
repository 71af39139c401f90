"""What a kernel's author imports. The front end gives these names their meaning inside a kernel."""
