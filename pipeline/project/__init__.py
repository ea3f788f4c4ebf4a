"""A project on disk, and how its recipe, inputs, locks and artifacts relate.

- `folder` finds a project. `inputs` matches and pins a source's files, and `url_globs` those behind URLs.
- `kind` and `graph` say which stages an arm needs. `artifacts` holds what those built, and `lock` pins it.
- `drift` compares everything with a lock, and `digest_cache` spares it from hashing a file twice.
- `locked_arm` opens an arm that matches its lock. `late_checks` puts off checking a shard until it is read.
- `kept_arm` is a run's own copy of a lock. `past` finds the locked stages whose revisions an `--update` keeps.
- `drafts` tries a change to the recipe before a command saves it.
- `outputs` guards the inputs, locks and artifacts against the paths that commands write.
- `kept_warnings` lets `plan` and the data card repeat what `prepare` warned of.
- `disk_use` and `sharing` tell `clean` what this project and others still need.
"""
