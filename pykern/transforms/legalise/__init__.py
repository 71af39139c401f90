"""Transforms that replace what a target lacks, or gets wrong, by what it has."""
