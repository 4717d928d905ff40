"""Synthetic paths: what is a route stays, and what is a user's value does not."""

import base64
import random
import string

import polars as pl
import pytest

from rubyperf_analysis.kinds.requests.endpoints import Endpoints
from tests.helpers import run, summarize
from tests.synthetic.logs import line, write

VALUES = {
    "/reset/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0NSJ9.dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk": "/reset/:id",
    "/bot110201543:AAHdqTcvCH1vGWJxfSeofSAs0K5PALDsaw/sendMessage": "/:id/sendMessage",
    "/services/T0000AAAA/B0000BBBB/XXXXXXXXXXXXXXXXXXXXXXXX": "/services/:id/:id/:id",
    "/unsubscribe/ann%40example.com": "/unsubscribe/:id",
    "/avatars/ann@example.com.png": "/avatars/:id.png",
    "/calls/+15551234567": "/calls/:id",
    "/cards/visa-4242-4242-4242-4242": "/cards/:id",
    "/invite/xK3mQ9": "/invite/:id",
    "/t/YW5uOnNlY3JldA==": "/t/:id",
    "/hosts/2001:db8::1": "/hosts/:id",
    "/hosts/ip-10-0-0-1": "/hosts/:id",
    "/@ann/posts": "/:id/posts",
    "/search/ann%20smith": "/search/:slug",
    "/wiki/%E6%97%A5%E6%9C%AC": "/wiki/:slug",
    "/orders/order_f81d4fae-7dec-11d0-a765-00a0c91e6bf6": "/orders/order_:id",
    "/attachments/download/12/passport.jpg": "/attachments/download/:id/:id.jpg",
}
ROUTES = [
    "/",
    "/scim/v2/Users",
    "/twirp/shop.Billing/GetInvoiceById",
    "/v1/files:batchGet",
    "/api/v1.2/ping",
    "/apis/v1beta1/nodes",
    "/users/auth/google_oauth2/callback",
    "/users/auth/microsoft_office365",
    "/.well-known/apple-app-site-association",
    "/group/-/merge_requests/",
    "/__better_errors",
    "/internationalization",
    "/tax/form_1099",
    "/%C3%BCber-uns/team",
    "/apple-touch-icon-152x152@2x.png",
    "/gems/nokogiri-1.15.4-x86_64-linux.gem",
    "/quick/Marshal.4.8/rack-2.2.3.gemspec.rz",
]


def fold(paths, **columns):
    return Endpoints(()).add_columns(pl.DataFrame({"uri": paths, **columns}))["endpoint"].to_list()


@pytest.mark.parametrize(("path", "endpoint"), [*VALUES.items(), *zip(ROUTES, ROUTES, strict=True)])
def test_values_fold_and_routes_stay(path, endpoint):
    assert fold([path], method=["GET"]) == [endpoint]


def test_a_load_test_keeps_its_labels():
    labels = ["TC01 Log in", "Cart / step 2", "GET /users/:id"]
    assert fold([*labels, "GET /users/42"]) == [*labels, "GET /users/:id"]


def test_random_tokens_fold():
    dice = random.Random(1)
    tokens = [base64.urlsafe_b64encode(dice.randbytes(size)).decode().rstrip("=") for size in [16, 32] * 1000]
    tokens += [dice.randbytes(size).hex() for size in [6, 16] * 1000]
    tokens += ["".join(dice.choices(string.ascii_letters + string.digits, k=24)) for _ in range(1000)]
    assert set(fold([f"/t/{token}" for token in tokens], method=["GET"] * len(tokens))) == {"/t/:id"}


@pytest.mark.parametrize("name", ["Ann_Smith", "ann.smith"])
def test_one_proper_name_in_a_collection_is_a_slug_and_is_not_quoted(name, tmp_path):
    log = write(tmp_path / "access.log", [line(f"/users/{name}"), line("/users/new")])
    assert {row["endpoint"] for row in summarize(log)["rows"]} == {"/users/:slug", "/users/new"}
    assert name not in run("summarize", log, "--markdown").stdout


def test_a_proper_name_folds_where_it_is_the_only_path(tmp_path):
    log = write(tmp_path / "access.log", [line("/help/wiki/Ann_Smith")])
    assert [row["endpoint"] for row in summarize(log)["rows"]] == ["/help/wiki/:slug"]
