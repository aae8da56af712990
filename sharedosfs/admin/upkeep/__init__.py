"""Checks, repairs, cleans and copies a store."""
