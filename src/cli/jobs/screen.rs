//! Lines for a terminal. Every piece of text passes through here, and loses whatever a terminal would obey.

use std::io::{self, IsTerminal, Write};

use ratatui::style::{Color, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::{Phase, printable};

/// The numbers are ANSI codes, in which colours count from 30.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Waiting = 33,
    Busy = 36,
}

impl From<Phase> for Tone {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Pending => Self::Waiting,
            Phase::Creating | Phase::Scaling | Phase::Storing => Self::Busy,
            Phase::Running => Self::Good,
            Phase::Suspended | Phase::Succeeded | Phase::Halted => Self::Faint,
            Phase::Failed => Self::Bad,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span(String, Tone);

pub type Line = Vec<Span>;

pub fn span(text: impl ToString, tone: impl Into<Tone>) -> Span {
    Span(printable(&text.to_string()), tone.into())
}

pub fn plain(text: impl ToString) -> Span {
    span(text, Tone::Plain)
}

pub fn headings(names: &[&str]) -> Line {
    names.iter().map(|name| span(name, Tone::Strong)).collect()
}

/// Columns that widen as rows come, and never narrow.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn align(&mut self, mut rows: Vec<Line>) -> Vec<Line> {
        for row in &rows {
            self.0.resize(self.0.len().max(row.len()), 0);
            self.0.iter_mut().zip(row).for_each(|(width, Span(text, _))| *width = text.width().max(*width));
        }
        for row in &mut rows {
            while row.pop_if(|Span(text, _)| text.is_empty()).is_some() {}
            let padded = row.len().saturating_sub(1);
            for (Span(text, _), width) in row.iter_mut().zip(&self.0).take(padded) {
                text.extend(std::iter::repeat_n(' ', width + 3 - text.width()));
            }
        }
        rows
    }
}

/// Adds an indented `body` under its title, unless it is empty.
pub fn section(lines: &mut Vec<Line>, title: &str, body: Vec<Line>) {
    if !body.is_empty() {
        lines.extend([Line::new(), vec![span(title, Tone::Strong)]]);
        lines.extend(body.into_iter().map(|line| [vec![plain("  ")], line].concat()));
    }
}

pub fn table(rows: Vec<Line>) -> Vec<Line> {
    Columns::default().align(rows)
}

fn has_colour() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// The first `width` columns of the line, in colour if a terminal shows it and `NO_COLOR` is not set.
pub fn render(line: &Line, width: usize) -> String {
    let (has_colour, mut used) = (has_colour(), 0);
    let piece = |Span(text, tone): &Span| {
        let fits = |c: &char| {
            used += c.width().unwrap_or(0);
            used <= width
        };
        let text: String = text.chars().take_while(fits).collect();
        if has_colour && *tone != Tone::Plain { format!("\u{1b}[{}m{text}\u{1b}[0m", *tone as u8) } else { text }
    };
    line.iter().map(piece).collect()
}

/// The lines as a widget for a full screen, in colour when [`render`] would be.
pub fn widget(lines: &[Line]) -> ratatui::text::Text<'_> {
    let has_colour = has_colour();
    let style = |tone| match if has_colour { tone } else { Tone::Plain } {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold(),
        Tone::Faint => Style::new().dim(),
        Tone::Bad | Tone::Good | Tone::Waiting | Tone::Busy => Style::new().fg(Color::Indexed(tone as u8 - 30)),
    };
    let spans =
        lines.iter().map(|line| line.iter().map(|Span(text, tone)| ratatui::text::Span::styled(text, style(*tone))));
    spans.map(ratatui::text::Line::from_iter).collect()
}

pub fn show(lines: &[Line]) -> io::Result<()> {
    io::stdout().write_all(lines.iter().map(|line| render(line, usize::MAX) + "\n").collect::<String>().as_bytes())
}

pub fn say(text: impl ToString) -> io::Result<()> {
    show(&[vec![plain(text)]])
}

/// On standard error, where nobody may be listening.
pub fn remark(text: impl ToString) {
    let _ = writeln!(io::stderr(), "{}", printable(&text.to_string()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_without_controls_or_trailing_space() {
        let rows = [["a\u{1b}[2J", "b", "c"], ["éé", "d", ""]].map(|row| row.map(plain).into());
        let lines: Vec<String> = table(rows.into()).iter().map(|line| render(line, 9)).collect();
        assert_eq!(lines, ["a    b   ", "éé   d"]);
    }

    #[test]
    fn wide_and_combining_characters_take_the_columns_that_a_terminal_gives_them() {
        let rows = table([["模型", "a"], ["e\u{301}", "b"]].map(|row| row.map(plain).into()).into());
        assert_eq!([render(&rows[0], 80), render(&rows[1], 80)], ["模型   a", "e\u{301}      b"]);
        assert_eq!(render(&rows[0], 3), "模");
    }
}
