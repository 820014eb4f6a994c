"""Generated upgrades of CRDs, on which `plan` is compared with a real apiserver."""
