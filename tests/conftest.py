"""Test ordering."""


def pytest_collection_modifyitems(items):
    """Start the integration tests first, since they mostly wait and the rest can overlap them."""
    items.sort(key=lambda item: "integration" not in item.path.parts)
