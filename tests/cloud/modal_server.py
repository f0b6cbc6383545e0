"""Enough of Modal's API on loopback for its real client to deploy, spawn, poll and read files.

It records what it is sent. A test then runs the functions that were sent, as a container would.
"""

import asyncio
import pickle
import socket
import threading
from collections import defaultdict
from types import SimpleNamespace

from aiohttp import web
from grpclib import GRPCError, Status
from grpclib.server import Server
from modal_proto import api_grpc
from modal_proto import api_pb2 as api

SUCCESS = api.GenericResult.GENERIC_STATUS_SUCCESS


class ModalServer:
    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.reset(None)
        self._wait(self._start())

    def reset(self, volume):
        self.volume, self.sent, self.calls = volume, defaultdict(list), []
        self.files, self.mounted = {}, {}
        self.secrets = {"rollyard": {"ENVIRONMENT_API_KEY"}, "openai": {"OPENAI_API_KEY"}}

    def close(self):
        self._wait(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def functions(self):
        return {each.function.function_name: each.function for each in self.sent["FunctionCreate"]}

    def dockerfile(self):
        images = (each.image for each in self.sent["ImageGetOrCreate"])
        return "\n".join(line for image in images for line in image.dockerfile_commands)

    def everything(self):
        return b"".join(each.SerializeToString() for kind in self.sent.values() for each in kind)

    def __mapping__(self):
        names = api_grpc.ModalClientBase.__abstractmethods__
        handlers = SimpleNamespace(**{name: self._handler(name) for name in names})
        return api_grpc.ModalClientBase.__mapping__(handlers)

    def _handler(self, name):
        async def handle(stream):
            self.sent[name].append(request := await stream.recv_message())
            fields = getattr(self, name, lambda request: {})(request)
            await stream.send_message(stream._send_type(**fields))

        return handle

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        async def block(request):
            return web.Response(body=(self.volume / request.match_info["path"]).read_bytes())

        rpc, http = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
        rpc.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url, self._blocks = (f"http://127.0.0.1:{s.getsockname()[1]}" for s in (rpc, http))
        self._grpc, blocks = Server([self]), web.Application()
        blocks.router.add_get("/{path:.*}", block)
        self._http = web.AppRunner(blocks, shutdown_timeout=0.1)
        await self._grpc.start(sock=rpc)
        await self._http.setup()
        await web.SockSite(self._http, http).start()

    async def _stop(self):
        self._grpc.close()
        await self._http.cleanup()

    def EnvironmentGetOrCreate(self, request):
        settings = {"image_builder_version": "2025.06"}
        return {"environment_id": "en-1", "metadata": {"name": "main", "settings": settings}}

    def AppCreate(self, request):
        return {"app_id": "ap-1"}

    def AppPublish(self, request):
        return {"url": "http://127.0.0.1/app", "deployed_at": 1}

    def SecretGetOrCreate(self, request):
        keys = self.secrets.get(request.deployment_name)
        if keys is None or not keys >= {*request.required_keys}:
            raise GRPCError(Status.NOT_FOUND, f"Secret '{request.deployment_name}' not found")
        return {"secret_id": f"st-{request.deployment_name}"}

    def MountBatchedCheckExistence(self, request):
        return {"missing_sha256_hex_hashes": request.sha256_hex_hashes}

    def MountPutFile(self, request):
        self.files[request.sha256_hex] = request.data
        return {"exists": True}

    def MountGetOrCreate(self, request):
        self.mounted |= {each.filename: self.files[each.sha256_hex] for each in request.files}
        return {"mount_id": "mo-1", "handle_metadata": {"content_checksum_sha256_hex": "0"}}

    def ImageGetOrCreate(self, request):
        image_id = f"im-{len(self.sent['ImageGetOrCreate'])}"
        return {"image_id": image_id, "result": {"status": SUCCESS}, "metadata": {"workdir": "/"}}

    def FunctionPrecreate(self, request):
        return {"function_id": f"fu-{request.function_name}"}

    def FunctionCreate(self, request):
        function = request.function
        about = {"function_name": function.function_name}
        about["supported_input_formats"] = function.supported_input_formats
        about["max_object_size_bytes"] = about["max_async_object_size_bytes"] = 2 << 20
        if function.webhook_config.type:
            about["web_url"] = f"http://127.0.0.1/{function.function_name}"
        made = {"function_id": request.existing_function_id, "handle_metadata": about}
        return made | {"function_data": {"ranked_functions": [{"function": function}]}}

    def FunctionMap(self, request):
        arguments, _ = pickle.loads(request.pipelined_inputs[0].input.args)
        body = pickle.loads(self.functions()["train"].function_serialized)
        self.calls.append(SimpleNamespace(run=lambda: body(*arguments), result=None))
        return {"function_call_id": f"fc-{len(self.calls)}", "pipelined_inputs": [{}]}

    def FunctionGetOutputs(self, request):
        call = self.calls[int(request.function_call_id[3:]) - 1]
        if call.result is None:
            return {"num_unfinished_inputs": 1}
        output = {"result": call.result, "data_format": api.DATA_FORMAT_PICKLE}
        return {"outputs": [output] if call.result else []}

    def VolumeGetOrCreate(self, request):
        return {"volume_id": f"vo-{request.deployment_name}", "metadata": {"version": 2}}

    def VolumeListFiles2(self, request):
        if not (folder := self.volume / request.path).is_dir():
            raise GRPCError(Status.NOT_FOUND, "No such file or directory")
        return {"entries": [{"path": f"{request.path}/{each.name}"} for each in folder.iterdir()]}

    def VolumeGetFile2(self, request):
        if not (file := self.volume / request.path).is_file():
            raise GRPCError(Status.NOT_FOUND, "No such file or directory")
        size = file.stat().st_size
        return {"get_urls": [f"{self._blocks}/{request.path}"], "size": size, "len": size}


def returned(value):
    return {"status": SUCCESS, "data": pickle.dumps(value)}


EXPIRED = {}
TERMINATED = {"status": api.GenericResult.GENERIC_STATUS_TERMINATED, "exception": "app stopped"}
