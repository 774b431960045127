"""A WebSocket client that sends any bytes, right or wrong, and shows every frame that comes."""

import base64
import hashlib
import http.client
import io
import os
import struct

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def frame(opcode, payload=b"", *, fin=True, rsv=0, masked=True):
    size = len(payload)
    head = bytes([fin << 7 | rsv << 4 | opcode])
    if size < 126:
        head += bytes([masked << 7 | size])
    else:
        mark, form = (126, "!H") if size < 1 << 16 else (127, "!Q")
        head += bytes([masked << 7 | mark]) + struct.pack(form, size)
    if not masked:
        return head + payload
    mask = os.urandom(4)
    masks = (mask * (size // 4 + 1))[:size]
    mixed = int.from_bytes(payload, "big") ^ int.from_bytes(masks, "big")
    return head + mask + mixed.to_bytes(size, "big")


def close_frame(code, reason=b""):
    return frame(CLOSE, struct.pack("!H", code) + reason)


def handshake(path="/", headers=None, verb="GET", version="1.1"):
    """A header whose value is None is left out."""
    fields = {
        "Host": "localhost",
        "Upgrade": "websocket",
        "Connection": "Upgrade",
        "Sec-WebSocket-Key": base64.b64encode(b"sixteen byte key").decode(),
        "Sec-WebSocket-Version": "13",
    } | (headers or {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"{verb} {path} HTTP/{version}\r\n{lines}\r\n".encode()


class WebSocket:
    """An accepted one, on a site. `early` is sent in one write with the handshake."""

    def __init__(self, site, path="/", headers=None, early=b"", sock=None):
        self.sock = sock or site.connect()
        self.sock.sendall(handshake(path, headers) + early)
        head = b""
        while not head.endswith(b"\r\n\r\n"):  # never past its end, where frames may follow
            head += self.read(1 if head.endswith((b"\r", b"\n")) else 4)
        status, _, fields = head.partition(b"\r\n")
        assert status == b"HTTP/1.1 101 Switching Protocols", head
        self.headers = http.client.parse_headers(io.BytesIO(fields))
        key = (headers or {}).get("Sec-WebSocket-Key", "").encode()
        digest = hashlib.sha1((key or base64.b64encode(b"sixteen byte key")) + GUID).digest()
        assert self.headers.get_all("Sec-WebSocket-Accept") == [base64.b64encode(digest).decode()]

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            piece = self.sock.recv(size - len(data))
            if not piece:
                raise EOFError("the server closed the connection")
            data += piece
        return bytes(data)

    def write(self, *frames):
        self.sock.sendall(b"".join(frames))

    def send(self, message):
        is_text = isinstance(message, str)
        self.write(frame(TEXT, message.encode()) if is_text else frame(BINARY, message))

    def next_frame(self):
        first, size = self.read(2)
        assert first >> 4 == 8 and size < 128, "a server's frames are whole, plain and unmasked"
        if size >= 126:
            size = int.from_bytes(self.read(2 if size == 126 else 8), "big")
        return first & 15, self.read(size)

    def receive(self):
        """The next message, or a close's (code, reason). Pings are answered."""
        opcode, payload = self.next_frame()
        while opcode == PING:
            self.write(frame(PONG, payload))
            opcode, payload = self.next_frame()
        if opcode == CLOSE:
            return int.from_bytes(payload[:2], "big") or None, payload[2:].decode()
        assert opcode in (TEXT, BINARY), (opcode, payload)
        return payload.decode() if opcode == TEXT else payload

    def ask(self, message):
        self.send(message)
        return self.receive()

    def await_close(self):
        """The server's close, which is answered. The server must then end the connection."""
        code, reason = self.receive()
        self.write(close_frame(1000))
        self.await_end()
        return code, reason

    def await_end(self):
        assert self.sock.recv(1) == b""
        self.sock.close()
