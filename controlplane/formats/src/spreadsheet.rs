//! Writes CSV in which a spreadsheet finds no formula.

use csv::{QuoteStyle, Terminator, WriterBuilder};

/// Returns the rows as CSV. They must all have the same number of cells.
pub fn csv<R: IntoIterator<Item = String>>(rows: impl IntoIterator<Item = R>) -> Vec<u8> {
    // Texts are quoted, since a spreadsheet that splits at `;` would otherwise start a cell inside a text.
    let mut writer =
        WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).terminator(Terminator::CRLF).from_writer(Vec::new());
    for row in rows {
        // Writing to memory fails only for a row of another length.
        let _ = writer.write_record(row.into_iter().map(|cell| as_text(&cell)));
    }
    writer.into_inner().unwrap_or_default()
}

/// Puts an apostrophe where a formula could begin: at the start, and after what some spreadsheets take for a separator.
/// What has apostrophes there already gets one more, so that [`without_guards`] can undo it.
fn as_text(cell: &str) -> String {
    rewrite(cell, |text, _| text.push('\''))
}

/// Removes the apostrophes that [`csv()`] has added to a cell.
pub(crate) fn without_guards(cell: &str) -> String {
    rewrite(cell, |_, rest| *rest = rest.strip_prefix('\'').unwrap_or(rest))
}

fn rewrite(mut rest: &str, at_formula: impl Fn(&mut String, &mut &str)) -> String {
    let (mut text, mut may_begin) = (String::with_capacity(rest.len()), true);
    loop {
        if may_begin
            && rest.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠', '\t', '\r'])
        {
            at_formula(&mut text, &mut rest);
        }
        let Some(c) = rest.chars().next() else { return text };
        may_begin = matches!(c, ';' | '\t' | '\r' | '\n') || may_begin && matches!(c, ' ' | '"');
        text.push(c);
        rest = &rest[c.len_utf8()..];
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_guards_come_off_exactly() {
        for cell in ["=1", "'=1", "a;''-2; +3", "it's", "'"] {
            assert_eq!(super::without_guards(&super::as_text(cell)), cell);
        }
    }
    #[test]
    fn no_cell_begins_a_formula_whichever_separator_is_assumed() {
        let written = super::csv([["=1+1", " @a", "a;-2", "a-b \"c\"", "12"].map(String::from)]);
        assert_eq!(String::from_utf8(written).unwrap(), "\"'=1+1\",\" '@a\",\"a;'-2\",\"a-b \"\"c\"\"\",12\r\n");
    }
}
