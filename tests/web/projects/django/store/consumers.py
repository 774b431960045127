from channels.generic.websocket import WebsocketConsumer


class Echo(WebsocketConsumer):
    def connect(self):
        self.accept("chat")
        self.send(f"hello {self.scope['user'].username or 'stranger'}")

    def receive(self, text_data=None, bytes_data=None):
        if text_data == "bye":
            self.close(4001, "as you wish")
        else:
            self.send(text_data, bytes_data)
