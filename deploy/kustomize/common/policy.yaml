mode: preferred
keepInUse: true
