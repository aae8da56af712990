"""Keeps the bytes of files: drafts while they are written, and blobs afterwards."""
