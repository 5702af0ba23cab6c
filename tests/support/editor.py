"""n8n's editor API, used as the browser uses it: changes apply without a restart."""

import secrets

import requests


class Editor:
    def __init__(self, url):
        """Become the owner of a new n8n."""
        self._url = url
        self._session = requests.Session()
        self._session.trust_env = False
        owner = {"email": "owner@example.com", "firstName": "Test", "lastName": "Owner"}
        self._post("owner/setup", owner | {"password": f"A1{secrets.token_hex(12)}"})
        # The cookie is marked Secure, which browsers waive for localhost and requests does not.
        self._session.headers["Cookie"] = f"n8n-auth={self._session.cookies['n8n-auth']}"

    def add_credential(self, name, kind, **data):
        return self._post("credentials", {"name": name, "type": kind, "data": data})["id"]

    def publish(self, workflow):
        """Import and publish a workflow, and return its id."""
        fields = {key: workflow[key] for key in ("name", "nodes", "connections", "settings")}
        created = self._post("workflows", fields)
        self._post(f"workflows/{created['id']}/activate", {"versionId": created["versionId"]})
        return created["id"]

    def _post(self, path, body):
        response = self._session.post(f"{self._url}/rest/{path}", json=body, timeout=60)
        assert response.ok, f"{path}: {response.status_code} {response.text}"
        return response.json()["data"]
