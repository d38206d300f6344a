"""What a package says of its contents: licence texts, sources and a bill of materials.

docs/licences.md describes the files.
"""
