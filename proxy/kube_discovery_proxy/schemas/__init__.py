"""What the apiserver would make of an object, by a CRD's schemas. No I/O."""
