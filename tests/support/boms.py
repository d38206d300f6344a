"""Reading a bill of materials with CycloneDX's own schema, and other people's parsers."""

import json

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL
from packaging.licenses import canonicalize_license_expression


def valid_bom(path):
    """Return the components by name, with their licence and properties as plain keys."""
    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(path.read_text()) is None
    document = json.loads(path.read_text())
    for each in (document["metadata"]["component"], *document["components"]):
        if each["type"] == "library":
            each["licence"] = each["licenses"][0]["expression"]
            assert canonicalize_license_expression(each["licence"]) == each["licence"]
            assert PackageURL.from_string(each["purl"]).version == each.get("version")
            each |= {field["name"]: field["value"] for field in each.get("properties", ())}
    return {each["name"]: each for each in document["components"]}
