"""Runs that outlive their requests. The `registry` has this process's `live` ones, each with a `feed` of its events."""
