"""One package for each kind of device. `pykern.runtime.driver` is what they implement."""
