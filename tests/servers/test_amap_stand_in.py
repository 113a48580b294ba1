import httpx
import pytest
from mcp import ClientSession
from mcp.client.sse import sse_client
from support.amap import Amap
from support.either_sdk import as_sent


@pytest.mark.anyio
async def test_it_serves_the_hosted_tools_and_wants_longitude_first():
    with Amap() as amap:
        async with sse_client(amap.url) as streams, ClientSession(*streams) as session:
            await session.initialize()
            assert len((await session.list_tools()).tools) == 15
            route = {"origin": "116.4,39.9", "destination": "120.2,30.3"}
            assert "京沪高速" in (await session.call_tool("maps_direction_driving", route)).content[0].text
            swapped = await session.call_tool("maps_direction_driving", route | {"origin": "39.9,116.4"})
            assert as_sent(swapped)["isError"]
    assert amap.calls[0] == ("maps_direction_driving", route)


def test_it_refuses_a_wrong_key():
    with Amap() as amap:
        assert httpx.get(f"{amap.origin}/sse?key=wrong").status_code == 401
