//! What a response says about further pages when nobody has told us where to look.

use super::http::headers;
use super::http::policy::Reply;
use crate::json::Json;
use crate::plan::path::{self, Step};
use crate::text::plain;

/// A value outside the records.
pub struct Clue {
    /// As `pagination` would write it.
    pub path: String,
    /// Its name and its parent's, made `plain`.
    pub name: String,
    pub parent: String,
    pub value: Json,
}

impl Clue {
    pub fn says_more(&self) -> bool {
        self.is_flag() && self.value.is_true()
    }

    pub fn is_flag(&self) -> bool {
        matches!(
            &*self.name,
            "hasmore" | "hasnext" | "hasnextpage" | "hasmorepages" | "truncated" | "istruncated" | "moreresults"
        )
    }

    /// Whether it would name the next page, were it not blank.
    pub fn is_pointer(&self) -> bool {
        let is_named = matches!(
            &*self.name,
            "next"
                | "nextpage"
                | "nexturl"
                | "nextlink"
                | "nextcursor"
                | "nexttoken"
                | "nextoffset"
                | "nextpageurl"
                | "nextpageuri"
                | "nextpagetoken"
                | "nextpagecursor"
                | "nextrecordsurl"
                | "odatanextlink"
                | "continuationtoken"
        );
        is_named
            || (matches!(&*self.parent, "next" | "nextpage")
                && matches!(&*self.name, "href" | "url" | "uri" | "link" | "after" | "cursor"))
    }

    pub fn points_on(&self) -> bool {
        self.is_pointer() && !self.value.is_blank() && !matches!(&*self.value.text(), "false" | "0")
    }
}

/// The scalars of a body that no list holds, the shallowest first.
pub fn clues(body: &Json) -> Vec<Clue> {
    const MAX_DEPTH: usize = 6;
    const MAX_MEMBERS: usize = 200;
    let (mut clues, mut objects) = (Vec::new(), vec![(Vec::new(), String::new(), body.clone())]);
    for _ in 0..MAX_DEPTH {
        for (steps, parent, object) in std::mem::take(&mut objects).into_iter().take(MAX_MEMBERS) {
            for (written, value) in object.members().take(MAX_MEMBERS) {
                let name = plain(&written);
                let steps = [steps.as_slice(), &[Step::Field(written)]].concat();
                if value.is_object() {
                    objects.push((steps, name, value));
                } else if !value.is_array() {
                    clues.push(Clue { path: path::written(&steps), name, parent: parent.clone(), value });
                }
            }
        }
    }
    clues
}

/// What shows that the response is one page of several. A body that is itself the record is not searched.
pub fn sign_of_more(reply: &Reply, has_envelope: bool) -> Option<String> {
    if headers::next_link(&reply.headers).is_some() {
        return Some("a `Link` header to the next page".to_owned());
    }
    let clues = clues(reply.json().filter(|_| has_envelope)?);
    let denies =
        clues.iter().any(|clue| clue.is_flag() && !clue.name.contains("truncated") && clue.value.text() == "false");
    clues.iter().find(|clue| clue.says_more() || (clue.points_on() && !denies)).map(|clue| format!("`{}`", clue.path))
}
