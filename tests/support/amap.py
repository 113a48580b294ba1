"""A stand-in for Amap's hosted MCP server: its 15 tools over SSE at /sse?key=..., with invented values."""

import json
import re
import socket
import threading

import anyio
import uvicorn
from mcp import types
from mcp.server.sse import SseServerTransport
from starlette.requests import Request
from starlette.responses import JSONResponse

from support.either_sdk import plain_server

PLACE = {"id": "B000A00001", "name": "西湖", "address": "杭州市西湖区龙井路1号", "location": "120.141,30.259"}
STEPS = [{"instruction": "沿京沪高速向南行驶", "distance": "1280000"}]
ROUTE = {"paths": [{"distance": "1280000", "duration": "46800", "steps": STEPS}]}
FORECAST = {"date": "2026-05-01", "dayweather": "晴", "nightweather": "多云", "daytemp": "26", "nighttemp": "15"}
TRANSIT = {"transits": [{"duration": "16200", "segments": [{"railway": {"name": "G31"}}]}]}

# name: (description, arguments with ? on the optional ones, result)
TOOLS = {
    "maps_geo": ("把地址或地标转换为经纬度", "address city?", {"results": [PLACE]}),
    "maps_regeocode": ("把经纬度转换为地址", "location", {"province": "浙江省", "city": "杭州市"}),
    "maps_ip_location": ("查询 IP 地址所在的位置", "ip", {"province": "北京市", "adcode": "110000"}),
    "maps_weather": ("按城市名称或 adcode 查询天气", "city", {"forecasts": [FORECAST]}),
    "maps_direction_driving": ("规划两个坐标之间的驾车路线", "origin destination", ROUTE),
    "maps_direction_walking": ("规划两个坐标之间的步行路线", "origin destination", ROUTE),
    "maps_direction_bicycling": ("规划两个坐标之间的骑行路线", "origin destination", ROUTE),
    "maps_direction_transit_integrated": ("规划火车、公交和地铁路线", "origin destination city cityd", TRANSIT),
    "maps_distance": ("测量坐标之间的距离", "origins destination type?", {"results": [{"distance": "1280000"}]}),
    "maps_text_search": ("按关键词搜索地点", "keywords city? citylimit?", {"pois": [PLACE]}),
    "maps_around_search": ("搜索坐标周边的地点", "keywords location radius? strategy?", {"pois": [PLACE]}),
    "maps_search_detail": ("查询地点的详细信息", "id", PLACE),
    "maps_schema_navi": ("生成导航链接", "lon lat", "amapuri://navi"),
    "maps_schema_take_taxi": ("生成打车链接", "dlon dlat dname slon? slat? sname?", "amapuri://drive/takeTaxi"),
    "maps_schema_personal_map": ("生成行程地图链接", "orgName lineList", "amapuri://workInAmap/createWithToken"),
}
_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_POINT = {"type": "object", "properties": {"name": _TEXT, "lon": _NUMBER, "lat": _NUMBER, "poiId": _TEXT}}
_LINE = {"type": "object", "properties": {"title": _TEXT, "pointInfoList": {"type": "array", "items": _POINT}}}
_COORDINATES = {"type": "string", "description": "经度,纬度"}
_TYPES = {
    "citylimit": {"type": "boolean"},
    "strategy": {"type": "integer"},
    "lineList": {"type": "array", "items": _LINE},
    **dict.fromkeys(["origin", "origins", "destination", "location"], _COORDINATES),
}


class Amap:
    """Use it in a `with` block. `environment` points the default config here; `calls` holds (tool, arguments)."""

    key = "fedcba9876543210fedcba9876543210"

    def __init__(self):
        self.calls = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/sse?key={self.key}"
        self.environment = {"AMAP_BASE_URL": self.origin, "AMAP_MAPS_API_KEY": self.key}
        self._mcp = plain_server("amap-maps", self._list_tools, self._call_tool)
        self._sse = SseServerTransport("/message")
        options = {"lifespan": "off", "ws": "none", "log_config": None, "timeout_graceful_shutdown": 1}
        self._http = uvicorn.Server(uvicorn.Config(self._app, interface="asgi3", **options))
        self._thread = threading.Thread(target=anyio.run, args=(self._http.serve, [self._listener]), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._http.should_exit = True
        self._thread.join()
        self._listener.close()

    async def _app(self, scope, receive, send):
        if scope["path"] == "/message":
            await self._sse.handle_post_message(scope, receive, send)
        elif scope["path"] != "/sse":
            await JSONResponse({"info": "NOT_FOUND"}, 404)(scope, receive, send)
        elif Request(scope).query_params.get("key") != self.key:
            refusal = {"status": "0", "info": "INVALID_USER_KEY", "infocode": "10001"}
            await JSONResponse(refusal, 401)(scope, receive, send)
        else:
            async with self._sse.connect_sse(scope, receive, send) as streams:
                await self._mcp.run(*streams, self._mcp.create_initialization_options())

    async def _list_tools(self):
        return [
            types.Tool(name=name, description=description, inputSchema=_schema(arguments.split()))
            for name, (description, arguments, _) in TOOLS.items()
        ]

    async def _call_tool(self, name, arguments):
        self.calls.append((name, arguments))
        for argument, value in arguments.items():
            # Longitude first, so a swapped pair in China has a latitude past 90.
            if _TYPES.get(argument) is _COORDINATES and not re.fullmatch(r"(\d+(\.\d+)?,[1-8]?\d(\.\d+)?\|?)+", value):
                raise ValueError("API 调用失败：INVALID_PARAMS")
        result = TOOLS[name][2]
        text = result if isinstance(result, str) else json.dumps(arguments | result, ensure_ascii=False)
        return [types.TextContent(type="text", text=text)]


def _schema(arguments):
    properties = {name.rstrip("?"): _TYPES.get(name.rstrip("?"), _TEXT) for name in arguments}
    return {"type": "object", "properties": properties, "required": [name for name in arguments if "?" not in name]}
