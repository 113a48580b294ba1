"""An MCP server for the weather: OpenWeather when OPENWEATHER_API_KEY is set, otherwise Open-Meteo."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

import httpx
from mcp.types import ToolAnnotations
from transports import FastMCP, ToolError, serve

JsonObject = dict[str, Any]
ONLINE = ToolAnnotations(readOnlyHint=True, openWorldHint=True)

# At the default level httpx logs every URL, and these hold the key.
mcp = FastMCP("weather", log_level="WARNING")


@mcp.tool(annotations=ONLINE, structured_output=False)
async def query_weather(city: str) -> str:
    """Get the current weather (天气) in a city."""
    return await report(city, days=0)


@mcp.tool(annotations=ONLINE, structured_output=False)
async def query_forecast(city: str, days: int = 3) -> str:
    """Get a city's daily forecast (天气预报) for the coming days, starting today."""
    if not 1 <= days <= 16:
        raise ToolError("days must be from 1 to 16.")
    return await report(city, days)


@mcp.tool(annotations=ToolAnnotations(readOnlyHint=True, openWorldHint=False), structured_output=False)
def get_weather_tips(season: str) -> str:
    """Get clothing and health tips for a season: spring, summer, autumn or winter. 中文提问时用：春、夏、秋、冬。"""
    for names, (english, chinese) in TIPS.items():
        if re.search(names, season, re.IGNORECASE):
            return chinese if is_chinese(season) else english
    raise ToolError(f"{season!r} is not a season. Use spring, summer, autumn or winter (春, 夏, 秋, 冬).")


async def report(city: str, days: int) -> str:
    """Return the weather now if `days` is 0, else a line a day."""
    city = " ".join(city.replace("，", ",").split())
    if not 0 < len(city) <= 100:
        raise ToolError("Give a city's name, such as Beijing or 北京.")
    async with httpx.AsyncClient(timeout=15) as client:
        service = OpenWeather(client) if setting("OPENWEATHER_API_KEY") else OpenMeteo(client)
        try:
            place = await service.find(city)
            if not place:
                raise ToolError(f"No city called {city!r} was found. Check the spelling, or try its English name.")
            lines = await (service.forecast(place, days) if days else service.now(place))
        except (LookupError, TypeError, AttributeError):
            raise ToolError(f"{service.name} sent a reply of an unexpected shape. Check its base URL.") from None
    return "\n".join([listed(*dict.fromkeys(place["names"])), *lines, service.credit])


class Service:
    """A weather service. Each can `find` a city, and give lines for its weather `now` and its `forecast`."""

    name: str
    key_setting: str
    key_parameter: str

    def __init__(self, client: httpx.AsyncClient) -> None:
        self.client, self.key = client, setting(self.key_setting)

    async def get(self, url: str, **query: str | float) -> Any:
        """Return the reply's JSON. A failure is put into words that never hold the key."""
        try:
            reply = await self.client.get(url, params=query | ({self.key_parameter: self.key} if self.key else {}))
            body = reply.json() if reply.is_success or "json" in reply.headers.get("content-type", "") else {}
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:  # their text can hold the URL
            kind = type(error).__name__
            raise ToolError(f"No usable reply from {self.name} ({kind}). Check the network and its base URL.") from None
        if reply.is_success:
            return body
        said = str(body.get("message") or body.get("reason") or reply.reason_phrase).rstrip(".")
        advice = {
            401: f" Check {self.key_setting}; a new key can take two hours to work.",
            429: " The plan's limit is used up for now; try again later.",
        }.get(reply.status_code, "")
        said = said.replace(self.key, "***") if self.key else said
        raise ToolError(f"{self.name} answered HTTP {reply.status_code}: {said}.{advice}")


class OpenWeather(Service):
    """Needs a key, and forecasts five days."""

    name, key_setting, key_parameter = "OpenWeather", "OPENWEATHER_API_KEY", "appid"
    credit = "Weather data by OpenWeather (https://openweathermap.org)"

    async def ask(self, path: str, **query: str | float) -> Any:
        return await self.get(origin("OPENWEATHER_BASE_URL", "https://api.openweathermap.org") + path, **query)

    async def find(self, city: str) -> JsonObject | None:
        for spelling in spellings(city):
            for found in await self.ask("/geo/1.0/direct", q=spelling, limit=1):
                language = "zh_cn" if is_chinese(city) else "en"
                name = found.get("local_names", {}).get(language[:2], found["name"])
                query = {"lat": found["lat"], "lon": found["lon"], "units": "metric", "lang": language}
                return {"names": [name, found.get("state"), found.get("country")], "query": query}
        return None

    async def now(self, place: JsonObject) -> list[str]:
        data = await self.ask("/data/2.5/weather", **place["query"])
        main, wind = data["main"], data.get("wind", {}).get("speed")
        return [now_line(data["weather"][0]["description"], main["temp"], main["feels_like"], main["humidity"], wind)]

    async def forecast(self, place: JsonObject, days: int) -> list[str]:
        data = await self.ask("/data/2.5/forecast", **place["query"])
        by_day = defaultdict(list)
        for slot in data["list"]:  # three hours each, stamped in UTC
            by_day[f"{datetime.fromtimestamp(slot['dt'] + data['city']['timezone'], UTC):%Y-%m-%d}"].append(slot)
        lines = [
            day_line(
                day,
                Counter(slot["weather"][0]["description"] for slot in slots).most_common(1)[0][0],
                min(slot["main"]["temp_min"] for slot in slots),
                max(slot["main"]["temp_max"] for slot in slots),
                sum(slot.get(kind, {}).get("3h", 0) for slot in slots for kind in ("rain", "snow")),
                100 * max(slot.get("pop", 0) for slot in slots),
            )
            for day, slots in by_day.items()
        ]
        if days > len(lines):
            lines.append("OpenWeather forecasts no further ahead.")
        return lines[:days]


class OpenMeteo(Service):
    """Needs no key, and forecasts sixteen days."""

    name, key_setting, key_parameter = "Open-Meteo", "OPEN_METEO_API_KEY", "apikey"

    @property
    def credit(self) -> str:
        terms = "" if self.key else "; free for non-commercial use"
        return f"Weather data by Open-Meteo.com (https://open-meteo.com), CC BY 4.0{terms}"

    def url(self, name: str, host: str, path: str) -> str:
        return origin(name, f"https://{'customer-' if self.key else ''}{host}.open-meteo.com") + path

    async def find(self, city: str) -> JsonObject | None:
        url, chinese = self.url("OPEN_METEO_GEOCODING_URL", "geocoding-api", "/v1/search"), is_chinese(city)
        places: list[JsonObject] = []
        for spelling in spellings(city):
            places += (await self.get(url, name=spelling, language="zh" if chinese else "en")).get("results", [])
        if not places:
            return None
        best = max(places, key=lambda place: likelihood(place, city))
        return best | {"names": [best["name"], best.get("admin1"), best.get("country")], "chinese": chinese}

    async def ask(self, place: JsonObject, **query: str | float) -> Any:
        where = {"latitude": place["latitude"], "longitude": place["longitude"], "timezone": "auto"}
        return await self.get(self.url("OPEN_METEO_BASE_URL", "api", "/v1/forecast"), **where, **query)

    async def now(self, place: JsonObject) -> list[str]:
        fields = ["weather_code", "temperature_2m", "apparent_temperature", "relative_humidity_2m", "wind_speed_10m"]
        current = (await self.ask(place, current=",".join(fields), wind_speed_unit="ms"))["current"]
        code, *values = (current[field] for field in fields)
        return [now_line(sky(code, place["chinese"]), *values)]

    async def forecast(self, place: JsonObject, days: int) -> list[str]:
        fields = "weather_code,temperature_2m_min,temperature_2m_max,precipitation_sum,precipitation_probability_max"
        daily = (await self.ask(place, daily=fields, forecast_days=days))["daily"]
        rows = zip(*(daily[field] for field in ["time", *fields.split(",")]), strict=False)
        return [day_line(day, sky(code, place["chinese"]), *values) for day, code, *values in rows]


def setting(name: str) -> str:
    """Return a variable's value, or "" if it is not set."""
    return os.environ.get(name, "").strip()


def origin(name: str, default: str) -> str:
    """Return a base URL without the API's own path, which people may paste with it."""
    return re.sub(r"(/v1(/search|/forecast)?|/data/2\.5(/weather)?)?/*$", "", setting(name) or default)


def is_chinese(text: str) -> bool:
    """Return whether a text has any Chinese character."""
    return bool(re.search(r"[\u4e00-\u9fff]", text))


def spellings(city: str) -> list[str]:
    """Return the names to look a city up by. Gazetteers list the capital as 北京市, and plain 北京 finds villages."""
    name, comma, region = city.partition(",")
    name = name.strip().removesuffix("市")
    return [f"{name}市{comma}{region}", f"{name}{comma}{region}"] if is_chinese(name) else [city]


def likelihood(place: JsonObject, city: str) -> tuple[bool, int]:
    """Rank a place that was found. The search also matches prefixes and other names: Bari must not become Barinas.

    A place of that very name wins, unless it is a hundredth of the size: Bombay means Mumbai, not a village.
    """
    asked, name = bare(city.partition(",")[0]), bare(place["name"])
    is_longer = bool(re.match(re.escape(asked) + "[a-z]", name))
    weight = 100 if name == asked else 1
    return not is_longer, weight * max(place.get("population", 0), 1)


def bare(name: str) -> str:
    """Return a name without case, accents or the word for a city."""
    letters = unicodedata.normalize("NFKD", name.strip().removesuffix("市").casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def listed(*parts: str | None) -> str:
    """Join the parts that are there with commas."""
    return ", ".join(filter(None, parts))


def figures(wordings: list[str], values: tuple[float | None, ...]) -> list[str]:
    """Put each figure into words. One for which the service has no value is left out."""
    return [text.format(round(value, 1)) for text, value in zip(wordings, values, strict=True) if value is not None]


def now_line(weather: str | None, *values: float | None) -> str:
    """Return the line for the weather now. The values are in the order of the wordings."""
    wordings = ["{:g}°C", "feels like {:g}°C", "humidity {:g}%", "wind {:g} m/s"]
    return f"Now: {listed(weather, *figures(wordings, values))}"


def day_line(day: str, weather: str | None, *values: float | None) -> str:
    """Return the line for one day of a forecast. The values are in the order of the wordings."""
    wordings = ["low {:g}°C", "high {:g}°C", "precipitation {:g} mm", "chance of precipitation {:g}%"]
    return f"{day}: {listed(weather, *figures(wordings, values)) or 'no data'}"


def sky(code: int | None, chinese: bool) -> str | None:
    """Return a WMO weather code in words."""
    return next((words[chinese] for codes, words in WMO_CODES.items() if code in codes), None)


WMO_CODES = {
    (0,): ("clear", "晴"),
    (1,): ("mostly clear", "晴间多云"),
    (2,): ("partly cloudy", "多云"),
    (3,): ("overcast", "阴"),
    (45, 48): ("fog", "雾"),
    (51, 53, 55): ("drizzle", "毛毛雨"),
    (56, 57, 66, 67): ("freezing rain", "冻雨"),
    (61,): ("light rain", "小雨"),
    (63,): ("rain", "中雨"),
    (65,): ("heavy rain", "大雨"),
    (71, 77): ("light snow", "小雪"),
    (73,): ("snow", "中雪"),
    (75,): ("heavy snow", "大雪"),
    (80, 81): ("showers", "阵雨"),
    (82,): ("violent showers", "强阵雨"),
    (85, 86): ("snow showers", "阵雪"),
    (95,): ("thunderstorm", "雷暴"),
    (96, 99): ("thunderstorm with hail", "雷暴伴冰雹"),
}
TIPS = {
    "spring|春": (
        "Spring: wear layers, carry an umbrella and mind the pollen.",
        "春季多变：分层穿衣，带伞，留意花粉。",
    ),
    "summer|夏": ("Summer: drink water, use sunscreen and avoid the midday sun.", "夏季炎热：多喝水，防晒，避开正午。"),
    "autumn|fall|秋": ("Autumn: take a jacket for cool evenings; the air is dry.", "秋季干燥：早晚加外套，注意补水。"),
    "winter|冬": (
        "Winter: wear a warm coat, hat and gloves, and watch for ice.",
        "冬季寒冷：穿厚外套，戴手套，防路滑。",
    ),
}

if __name__ == "__main__":
    serve(mcp)
