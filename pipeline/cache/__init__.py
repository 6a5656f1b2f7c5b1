"""The feature cache: checksummed Parquet shards, in one directory per cache key."""
