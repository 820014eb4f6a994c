"""Manifests as text: finding their objects, editing them in place, and rendering charts."""
