# Snakemake reads this for every command run in this directory.

# An output's path holds the hash of its settings, data and code, so no other trigger is needed.
rerun-triggers: [mtime]
max-checksum-file-size: 0
# Jobs write atomically and lock their own directories. So the same command continues after Ctrl-C
# or kill -9, with no --unlock and nothing redone.
ignore-incomplete: true
keep-incomplete: true
nolock: true
keep-going: true
scheduler: greedy  # the default takes ten times as long with thousands of jobs waiting
quiet: [host]
