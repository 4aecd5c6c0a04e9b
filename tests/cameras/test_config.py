import re
import shutil

import certifi
import pytest

from clpd.cameras.config import CameraConfig, Config, MqttConfig, WebhookConfig, read_config
from clpd.errors import OptionError
from tests.support import ROOT

CAMERA = '[cameras.gate]\nurl = "rtsp://admin:s3cret@127.0.0.1/x"\n'
MQTT = CAMERA + '[mqtt]\nhost = "127.0.0.1"\n'
WEBHOOK = CAMERA + '[[webhooks]]\nurl = "http://127.0.0.1"\n'


@pytest.fixture
def load_config(tmp_path):
    shutil.copy(certifi.where(), tmp_path / "ca.pem")

    def load(text, encoding="utf-8", **environment):
        (path := tmp_path / "cameras.toml").write_text(text, encoding)
        return read_config(path, environment)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_are_relative_to_the_file(load_config, tmp_path, encoding):
    config = load_config(
        f'known_plates = "known.csv"\n{MQTT}tls = true\nca_file = "ca.pem"\n'
        '[[webhooks]]\nurl = "https://127.0.0.1"\nca_file = "ca.pem"',
        encoding,
    )
    assert config.known_plates == tmp_path / "known.csv"
    assert config.mqtt.ca_file == config.webhooks[0].ca_file == tmp_path / "ca.pem"


@pytest.mark.parametrize(
    ("url", "value", "expected"),
    [
        ("rtsp://u:${A}@127.0.0.1/x", "p@ss/#$B", "rtsp://u:p%40ss%2F%23%24B@127.0.0.1/x"),
        ("rtsp://${A}@127.0.0.1/x", "u:p@ss", "rtsp://u:p%40ss@127.0.0.1/x"),
        ("rtsp://${A}:${A}@127.0.0.1/x", "a:b", "rtsp://a%3Ab:a%3Ab@127.0.0.1/x"),
        ("${A}", "rtsp://u:p@127.0.0.1/y", "rtsp://u:p@127.0.0.1/y"),
        ("${A}/a@b", "http://127.0.0.1", "http://127.0.0.1/a@b"),
        ("http://127.0.0.1/?password=${A}", "a&b", "http://127.0.0.1/?password=a%26b"),
        ("rtsp://u:pa$$word@127.0.0.1", "", "rtsp://u:pa$$word@127.0.0.1"),
        ("rtsp://u:%C3%A4%2FAB%40@[::1]:554", "", "rtsp://u:%C3%A4%2FAB%40@[::1]:554"),
    ],
)
def test_variables_are_encoded_for_their_position_in_a_url(load_config, url, value, expected):
    config = load_config(f'[cameras.gate]\nurl = "{url}"', A=value)
    assert config.cameras["gate"].url.get_secret_value() == expected


@pytest.mark.parametrize(
    "reference",
    [
        "$UNSET",
        "$password",
        "x$PASSWORD",
        "${PASSWORD",
        "${PASSWORD:-s3cret}",
        "${ PASSWORD }",
        "$(PASSWORD)",
        "{PASSWORD}",
        "{{ PASSWORD }}",
        "%PASSWORD%",
    ],
)
def test_other_variable_syntax_is_rejected(load_config, reference):
    with pytest.raises(OptionError, match=r"mqtt.password: write a variable as \$\{NAME}"):
        load_config(f'{MQTT}username = "u"\npassword = "{reference}"', PASSWORD="x")


@pytest.mark.parametrize("host", ["localhost", "core-mosquitto.local", "127.0.0.1", "::1"])
def test_mqtt_host_accepts_names_and_addresses(load_config, host):
    assert load_config(f'{CAMERA}[mqtt]\nhost = "{host}"').mqtt.host == host


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "cameras: Field required"),
        (CAMERA + "regoin = [0, 0, 9, 9]", "cameras.gate.regoin: unknown"),
        (CAMERA + 'ca_file = "ca.pem"', "requires an rtsps://"),
        (CAMERA + 'ca_file = "ca.pem"\ninsecure_tls = true', "would ignore ca_file"),
        (CAMERA + "rotate = 45", "cameras.gate.rotate"),
        (CAMERA + 'role = "entrance"', "cameras.gate.role"),
        (CAMERA + "ignore = [0, 0, 9, 9]", "cameras.gate.ignore"),
        (CAMERA + "region = [0, 0, 1, 1]", "not fractions"),
        (CAMERA + 'formats = ["ABC123"]', "cameras.gate.formats"),
        (CAMERA + 'known_plates = "known.csv"', "above the first [table]"),
        (CAMERA.replace("rtsp", "file"), "cameras.gate.url"),
        (CAMERA.replace("s3cret", "s3cret/"), "cameras.gate.url"),
        (CAMERA.replace("s3cret", "12/s3cret"), "must come from a ${VARIABLE}"),
        (CAMERA.replace("s3cret", "#s3cret"), "must come from a ${VARIABLE}"),
        (CAMERA.replace("s3cret", "a@b?s3cret"), "must come from a ${VARIABLE}"),
        (CAMERA.replace("/x", ":99999/x"), "cameras.gate.url"),
        (CAMERA.replace("/x", "/x "), "trailing space"),
        (CAMERA.replace("s3cret", "$s3cret"), "cameras.gate.url: write a variable"),
        (CAMERA.replace("s3cret", "${UNSET}"), "cameras.gate.url: the variable UNSET"),
        (CAMERA.replace("s3cret", "${CRLF}"), "CRLF contains a line break"),
        (CAMERA.replace("gate", '"a/b"'), "cameras.a/b"),
        (CAMERA + CAMERA, "line 3"),
        ('timezone = "Berlin"\n' + CAMERA, "timezone: invalid timezone"),
        (WEBHOOK + 'headers = {key = "s3cret\\n"}', "webhooks.0.headers.key"),
        (WEBHOOK + 'name = "mqtt"', "webhooks: each name must be unique"),
        (WEBHOOK + "max_age = 0", "webhooks.0.max_age"),
        (WEBHOOK + 'ca_file = "ca.pem"', "requires an https://"),
        (
            WEBHOOK.replace("http://", "http://u:s3cret@") + 'headers = {Authorization = "s3cret"}',
            "replace the Authorization header",
        ),
        (CAMERA + "[mqtt]\nport = 1", "mqtt.host"),
        (CAMERA + '[mqtt]\nhost = "localhost:1884"', "use the keys port and tls"),
        (CAMERA + '[mqtt]\nhost = "mqtts://localhost"', "use the keys port and tls"),
        (MQTT + "port = 8883", "set tls"),
        (MQTT + 'password = "s3cret"', "requires username"),
        (MQTT + 'ca_file = "ca.pem"', "requires tls = true"),
        (MQTT + 'tls = true\nca_file = "missing.pem"', "mqtt.ca_file: cannot read"),
        (MQTT + 'tls = true\nca_file = "cameras.toml"', "no certificate in PEM format"),
    ],
)
def test_error_names_the_key_and_omits_the_password(load_config, text, cause):
    with pytest.raises(OptionError) as raised:
        load_config(text, CRLF="s3cret\r")
    assert cause in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_example_file_is_valid_with_every_key_uncommented(load_config):
    text = (ROOT / "config/cameras.example.toml").read_text()
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)}", text), "x")
    config = load_config(re.sub(r"(?m)^# (?=\[|\w+ = )", "", text), **variables)
    assert all((config.known_plates, config.mqtt, config.webhooks, config.cameras["gate"].region))


def test_manual_lists_every_key_and_its_example_is_valid(load_config):
    manual = (ROOT / "docs/cameras.md").read_text()
    keys = {
        key
        for section in (Config, CameraConfig, WebhookConfig, MqttConfig)
        for key in section.model_fields
    }
    assert {key for key in keys if f"`{key}`" not in manual} == {"cameras", "webhooks", "mqtt"}
    [example] = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert load_config(example, GATE_PASSWORD="a", MQTT_PASSWORD="b").cameras["gate"].region
