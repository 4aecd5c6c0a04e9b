"""The MQTT discovery messages that make each camera a device in Home Assistant."""

import json
from typing import Any

from clpd import __version__

STATUS_TOPIC = "homeassistant/status"


def build_discovery_messages(base_topic: str, camera: str) -> dict[str, str]:
    """Return the configuration of the camera's entities, as payloads by topic."""
    device, topic = f"{base_topic}_{camera}", f"{base_topic}/{camera}"
    sensor = {"state_topic": f"{topic}/pass", "force_update": True}
    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("sensor", "plate"): sensor
        | {"value_template": "{{ value_json.text }}", "json_attributes_topic": f"{topic}/pass"},
        # An automation on this sensor cannot see the event's age.
        ("sensor", "label"): sensor
        | {"value_template": "{{ None if value_json.late else value_json.label }}"},
        ("image", "crop"): {"image_topic": f"{topic}/crop"},
    }
    messages = {}
    for (component, name), entity in entities.items():
        common = {
            "name": name.title(),
            "unique_id": f"{device}_{name}",
            "default_entity_id": f"{component}.{device}_{name}".lower().replace("-", "_"),
            "availability": [{"topic": f"{base_topic}/status"}, {"topic": f"{topic}/status"}],
            "availability_mode": "all",
            "device": {"identifiers": [device], "name": camera, "manufacturer": "clpd"},
            "origin": {"name": "clpd", "sw_version": __version__},
        }
        messages[f"homeassistant/{component}/{device}/{name}/config"] = json.dumps(entity | common)
    return messages
