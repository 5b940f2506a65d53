"""Bundles that come with mixsel. Each loads through its entry point, as any plugin does."""
