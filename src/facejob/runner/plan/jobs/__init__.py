"""The kinds of job: built in, a script, a function, or an entry of facejob.toml."""
