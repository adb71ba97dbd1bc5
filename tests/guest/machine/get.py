"""get.py TOKEN URL...: each status and body, in JSON. The token may be empty."""

import json
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import urlsplit

token, *urls = sys.argv[1:]
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname = False
context.verify_mode = ssl.CERT_NONE
answers = []
for url in map(urlsplit, urls):
    connection = HTTPSConnection(url.netloc, context=context) if url.scheme == "https" else HTTPConnection(url.netloc)
    connection.request("GET", url.path, headers={"Authorization": f"Bearer {token}"} if token else {})
    answer = connection.getresponse()
    answers.append((answer.status, answer.read().decode(errors="replace")))
print(json.dumps(answers))
