"""What an upgrade of a CRD does to an object. `harm.effects` is the way in."""
