# Every setting, at its default. docs/configuration.md explains them.
mode: preferred # preferred | strict | compatible | observe
targetVersion: # the release to get ready for; empty means the one after the server's
exclude: [] # group, group/version or group/version/Kind; each part may be a glob
keep: []
keepInUse: true
protectCharts: true
deny: none # none | removed | hidden
removals: []
remoteClusters: [] # globs on the name or the server of Argo CD's cluster Secrets
conversionFallback: true
