//! The ways in which a listing might go on, the likeliest first.

use reqwest::header::HeaderMap;

use super::endpoint::Endpoint;
use super::yaml;
use crate::json::{self, Json};
use crate::read::envelope::{self, Clue};
use crate::read::http::headers;
use crate::text::plain;

#[derive(Clone, Default)]
pub struct Paging {
    /// The entries of `pagination`.
    keys: Vec<(&'static str, String)>,
    /// The response itself suggests it.
    pub is_hinted: bool,
    /// The response says that there is a further page.
    pub promises_more: bool,
    pub doubt: Option<&'static str>,
}

impl Paging {
    pub fn new(kind: &str) -> Self {
        Self::default().with("type", kind)
    }

    fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.keys.push((key, value.to_string()));
        self
    }

    fn with_some(self, key: &'static str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |paging, value| paging.with(key, value))
    }

    fn hinted(self, promises_more: bool) -> Self {
        Self { is_hinted: true, promises_more, ..self }
    }

    pub fn counts(&self) -> bool {
        matches!(self.get("type"), Some("offset" | "page"))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.keys.iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }

    pub fn summary(&self) -> String {
        let kind = self.get("type").unwrap_or("none found");
        if self.doubt.is_some() && !self.keys.is_empty() { format!("{kind}, unconfirmed") } else { kind.to_owned() }
    }

    pub fn yaml(&self) -> String {
        let entries = self.keys.iter().map(|(key, value)| format!("\n  {key}: {}", yaml::scalar(value)));
        let head = if self.keys.is_empty() { "# pagination:" } else { "pagination:" };
        format!("{head}{}{}", yaml::remark(self.doubt), entries.collect::<String>())
    }
}

pub struct Evidence<'a> {
    pub endpoint: &'a Endpoint,
    pub headers: &'a HeaderMap,
    /// None if the body is the list.
    pub envelope: Option<(&'a Json, &'a str)>,
    pub count: usize,
}

pub fn candidates(evidence: &Evidence) -> Vec<Paging> {
    let Evidence { endpoint, headers, envelope, count } = *evidence;
    let mut clues = envelope.map(|(body, _)| envelope::clues(body)).unwrap_or_default();
    clues.extend(header_clues(headers));
    let named = |names: &[&str]| clues.iter().find(|clue| names.contains(&clue.name.as_str()));
    let number = |clue: &&Clue| clue.value.text().parse::<usize>().ok();
    let total =
        named(&["total", "totalcount", "totalsize", "totalresults", "totalitems", "totalrecords", "odatacount"])
            .or(named(&["count"]));
    // One that equals the page's length may be only that.
    let total = total.filter(|clue| number(clue) > Some(count)).map(|clue| clue.path.as_str());
    let end_flag = named(&["done", "islast", "endofstream", "lastpage"])
        .filter(|clue| matches!(&*clue.value.text(), "true" | "false"));
    let more_flag = clues.iter().find(|clue| clue.is_flag() && !clue.name.contains("truncated"));
    let has_more = more_flag.map(expression).or(end_flag.map(|clue| format!("not {}", expression(clue))));
    let says_more = more_flag.map(Clue::says_more).or(end_flag.map(|clue| !clue.value.is_true()));
    let carrier = endpoint.body.as_ref().map(|_| "json");

    let mut all = Vec::new();
    if headers::next_link(headers).is_some() {
        all.push(Paging::new("link_header").hinted(true));
    }
    let is_token = |clue: &&Clue| {
        matches!(
            &*clue.name,
            "endcursor" | "aftercursor" | "afterurl" | "cursor" | "after" | "scrollid" | "continuation" | "nextmarker"
        ) || (clue.name == "offset" && clue.value.is_string() && number(clue).is_none())
    };
    let mut pointers: Vec<_> = clues.iter().filter(|clue| clue.is_pointer() || is_token(clue)).collect();
    pointers.sort_by_key(|clue| (clue.value.is_blank(), !is_link(clue)));
    for clue in pointers.into_iter().take(2) {
        let follow =
            |kind| Paging::new(kind).with("next", &clue.path).hinted(says_more.unwrap_or(!clue.value.is_blank()));
        if is_link(clue) {
            all.push(follow("next_url"));
        } else {
            all.extend(
                token_params(clue, endpoint)
                    .into_iter()
                    .map(|param| follow("cursor").with("param", param).with_some("in", carrier)),
            );
        }
    }
    let has_pointer = !all.is_empty();
    let mut counting = counting(evidence, &clues);
    counting.iter_mut().for_each(|paging| paging.promises_more = says_more.unwrap_or(total.is_some()));
    let records = envelope.map_or("$", |(_, records)| records);
    if !has_pointer && !records.contains('*') {
        let by_last_id = |param| {
            let paging = Paging::new("cursor").with("next", format!("{records}[-1].id")).with("param", param);
            Paging {
                is_hinted: says_more.is_some(),
                promises_more: says_more != Some(false),
                ..paging.with_some("in", carrier)
            }
        };
        let place = if says_more.is_some() {
            counting.iter().filter(|paging| paging.is_hinted).count()
        } else {
            counting.len()
        };
        counting.splice(place..place, ["starting_after", "since_id", "after"].map(by_last_id));
    }
    all.extend(counting);
    all.into_iter().map(|paging| paging.with_some("has_more", has_more.as_ref()).with_some("total", total)).collect()
}

/// Such as `X-Total-Count`, `X-WP-TotalPages` and `X-Next-Cursor`.
fn header_clues(headers: &HeaderMap) -> impl Iterator<Item = Clue> {
    headers.iter().filter_map(|(header, value)| {
        let name = plain(header.as_str());
        let name = name[name.find("total").or(name.find("next"))?..].to_owned();
        let value = Json::trusted(json::quote(value.to_str().ok()?));
        Some(Clue { path: format!("header:{header}"), name, parent: String::new(), value })
    })
}

fn expression(clue: &Clue) -> String {
    clue.path.strip_prefix('$').map_or_else(|| format!("body.{}", clue.path), |path| format!("body{path}"))
}

/// A blank one is judged by its name.
fn is_link(clue: &Clue) -> bool {
    if clue.value.is_blank() {
        return ["url", "uri", "link", "href"].iter().any(|word| clue.name.ends_with(word)) || clue.name == "next";
    }
    let text = clue.value.text();
    text.contains("://") || text.contains('?') || (text.starts_with('/') && clue.name.ends_with("url"))
}

fn token_params(clue: &Clue, endpoint: &Endpoint) -> Vec<String> {
    if let Some(query) = &endpoint.graphql {
        let variable = regex::Regex::new(r"after\s*:\s*\$(\w+)")
            .ok()
            .and_then(|pattern| Some(pattern.captures(query)?[1].to_owned()));
        return Vec::from_iter(variable);
    }
    let own = clue.path.rsplit('.').next().unwrap_or_default();
    let bare = own.strip_prefix("next").or(own.strip_prefix("Next")).unwrap_or(own).trim_start_matches('_');
    let bare: String = bare.chars().take(1).flat_map(char::to_lowercase).chain(bare.chars().skip(1)).collect();
    let names = [&bare, "cursor", own, "after", "start_cursor", "page_token", "page[after]", "page", "offset"];
    let distinct: indexmap::IndexSet<_> =
        names.into_iter().filter(|name| !name.is_empty() && !name.contains(['"', ':'])).collect();
    distinct.into_iter().map(str::to_owned).collect()
}

/// By offset and by page: first under the names that the URL or the response uses, then blindly.
fn counting(evidence: &Evidence, clues: &[Clue]) -> Vec<Paging> {
    let endpoint = evidence.endpoint;
    let echoed = clues
        .iter()
        .filter(|clue| clue.value.text().parse::<u64>().is_ok())
        .filter_map(|clue| clue.path.rsplit('.').next());
    let mentioned: Vec<_> = endpoint.paging_params.iter().map(String::as_str).chain(echoed).collect();
    let known = |names: &[&str]| mentioned.iter().copied().find(|name| names.contains(&plain(name).as_str()));
    let size_param = endpoint.size().map(|(name, _)| name).or_else(|| known(&SIZES));
    let size = endpoint.size().map_or(evidence.count, |(_, size)| size);
    let carrier = endpoint.body.as_ref().map(|_| "json");
    let counted = |kind, param: &str| Paging::new(kind).with("param", param).with_some("in", carrier);
    let offset = |param: &str| counted("offset", param).with("size", size).with_some("size_param", size_param);
    let page_count = clues.iter().find(|clue| matches!(&*clue.name, "totalpages" | "pagecount" | "nbpages"));
    let pages = |param: &str| {
        let page = counted("page", param).with_some("total_pages", page_count.map(|clue| &clue.path));
        [page.clone(), page.with("start", 0)]
    };
    let mut all = Vec::from_iter(known(&OFFSETS).map(offset));
    all.extend(known(&PAGES).or(page_count.map(|_| "page")).into_iter().flat_map(pages));
    all = all.into_iter().map(|paging| paging.hinted(false)).collect();
    all.extend([offset("offset")].into_iter().chain(pages("page")).chain(["skip", "$skip"].map(offset)));
    all
}

pub const OFFSETS: [&str; 6] = ["offset", "skip", "start", "startat", "startindex", "pageoffset"];
pub const PAGES: [&str; 4] = ["page", "pagenumber", "pagenum", "pageno"];
pub const SIZES: [&str; 8] = ["limit", "perpage", "pagesize", "maxresults", "top", "size", "pagelimit", "take"];
