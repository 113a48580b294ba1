"""The reads that the stand-in agent makes for WorkBench's templates, since the data has only each row's writes.

A model wrote these, from the templates' words and the tools. Each is a generator that yields a call and is sent its
result. They decide nothing: the writes that follow are the data's own.
"""

import datetime

TODAY = datetime.date(2023, 11, 30)
YESTERDAY = TODAY - datetime.timedelta(days=1)
PAGE = 5  # a search gives no more
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
SOURCES = ["direct", "referral", "search engine", "social media"]
PRODUCTS = ["Software", "Hardware", "Services", "Consulting", "Training"]
METRICS = {"total": "total_visits_count", "engaged": "engaged_users_count", "average": "get_average_session_duration"}


def days_ago(days):
    return TODAY - datetime.timedelta(days=days)


def named_date(text):
    return datetime.datetime.strptime(f"{text} {TODAY.year}", "%B %d %Y").date()


def last(weekday):
    return days_ago((TODAY.weekday() - WEEKDAYS.index(weekday)) % 7 or 7)


def coming(weekday):
    return days_ago(-((WEEKDAYS.index(weekday) - TODAY.weekday()) % 7 or 7))


def address(name):
    return (yield "find_email_address", {"name": name})[0]


def metric(name, since):
    yield METRICS[name.split()[0]], {"time_min": str(since), "time_max": str(YESTERDAY)}


def traffic(sources, since):
    for source in sources:
        yield "traffic_source_count", {"time_min": str(since), "time_max": str(YESTERDAY), "traffic_source": source}


def events_on(day):
    start = f"{day} 00:00:00"
    while True:
        page = yield "search_events", {"time_min": start, "time_max": f"{day} 23:59:59"}
        if isinstance(page, str) or len(page) < PAGE:
            return
        start = page[-1]["event_start"]


def customers(**filters):
    page = yield "search_customers", filters
    if len(page) == PAGE and "product_interest" not in filters:
        for product in PRODUCTS:
            yield "search_customers", filters | {"product_interest": product}


def emails(query, **dates):
    yield "search_emails", {"query": query, **{name: str(date) for name, date in dates.items()}}


def metric_since_date(row):
    yield from metric(row["natural_language_metric"], named_date(row["natural_language_date"]))


def growth(row):
    for name in ("natural_language_metric", "natural_language_metric_2"):
        yield from metric(row[name], last(row["day_of_week"]))


def growth_and_meeting(row):
    yield from growth(row)
    yield from address(row["name"])
    yield from events_on(days_ago(-1))


def next_event(row):
    yield "search_events", {"query": row["event_name"], "time_min": f"{TODAY} 00:00:00"}


def customers_at_stage(row):
    owner = yield from address(row["assigned_to_first_name"])
    stage, product = row["new_status_natural_language"], row["natural_language_product_interest"]
    yield from customers(assigned_to_email=owner, status=stage.title(), product_interest=product.title())


def last_weeks_emails(row):
    monday = days_ago(TODAY.weekday() + 7)
    yield from emails(f"{row['name']} {row['subject']}", date_min=monday, date_max=monday + datetime.timedelta(days=6))
    yield from address(row["recipient_name"])


def tasks(row):
    owner = yield from address(row["name"])
    yield "search_tasks", {"assigned_to_email": owner}


def tasks_and_meeting(row):
    yield from tasks(row)
    yield from events_on(days_ago(-1))


def metric_and_leads(row):
    yield from metric_since_date(row)
    owner = yield from address(row["assigned_to_first_name"])
    yield from customers(assigned_to_email=owner, status="Lead")


def metric_and_person(row):
    yield from metric_since_date(row)
    yield from address(row["name"])


def metric_and_completed_tasks(row):
    yield from metric_since_date(row)
    yield "search_tasks", {"list_name": "Completed", "board": "Front end"}


def recent_emails(row):
    yield from emails(row["sender_name"], date_min=days_ago(int(row["days"])))
    yield from address(row["sender_name"])


def silent_customers(row):
    product, until = row["natural_language_product_interest"].title(), days_ago(7 * int(row["weeks"]))
    yield from customers(status="Proposal", product_interest=product, last_contact_date_max=str(until))


# By the template's position in templates.json.
READS = {
    0: lambda row: address(row["name"]),
    1: lambda row: address(row["assigned_to_first_name"]),
    2: growth,
    3: lambda row: traffic(SOURCES, named_date(row["natural_language_date"])),
    6: lambda row: events_on(named_date(row["natural_language_date"])),
    7: lambda row: events_on(coming(row["next_day"])),
    8: next_event,
    9: lambda row: events_on(named_date(row["natural_language_date"])),
    10: growth_and_meeting,
    11: lambda row: address(row["name"]),
    12: customers_at_stage,
    13: lambda row: emails(row["name"]),
    15: last_weeks_emails,
    21: lambda row: traffic([row["traffic_source_1"], row["traffic_source_2"]], days_ago(7 * int(row["n_weeks"]))),
    22: tasks_and_meeting,
    23: tasks,
    26: lambda row: metric(row["natural_language_metric"], days_ago(7 * int(row["past_n_weeks"]))),
    27: metric_and_leads,
    29: metric_and_person,
    30: metric_and_completed_tasks,
    33: recent_emails,
    34: silent_customers,
    40: lambda row: emails(row["sender_name"]),
    41: lambda row: emails(f"{row['name']} {row['subject']}"),
}
