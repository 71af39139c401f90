from pykern.runtime import launcher


def queuer(kernel, grid, *values):
    """The driver's own function for a launch, which is what a model hands to `device.sequence`."""
    return launcher.prepare(kernel.definition, grid, kernel.definition.match(values, {})).bound()
