"""Usage: with_httpx.py URL FILE  Sends the file in three ways, and prints what came of it."""

import json
import sys
import zlib
from pathlib import Path

import httpx

url, content = sys.argv[1], Path(sys.argv[2]).read_bytes()
with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
    replies = [
        client.post("/upload", files={"file": content}),
        client.post("/raw", content=content),
        client.post("/raw", content=iter([content[:1000], content[1000:]])),
    ]
    seen = [reply.raise_for_status().json() for reply in replies]
    replies.append(download := client.get("/download").raise_for_status())
    seen.append({"size": len(download.content), "crc32": zlib.crc32(download.content)})
    connections = {reply.extensions["network_stream"] for reply in replies}
print(json.dumps({"seen": seen, "connections": len(connections)}))
