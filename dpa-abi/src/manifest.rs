//! An image's description of itself: one line of JSON for each entry point, in a section that is
//! not loaded. The macros build the lines at compile time with what is here.

use crate::Shape;

pub const SECTION: &str = ".dpa.manifest";

/// The version of the manifest and of every layout in [`descriptor`](crate::descriptor),
/// [`log`](crate::log) and [`mailbox`](crate::mailbox).
///
/// An image of format 1 reaches packet buffers through the second window, takes every RPC's
/// arguments in the request, has one key for a region, and knows no operation from
/// [`COUNT_FRAMES`](crate::descriptor::Control::COUNT_FRAMES) on.
pub const FORMAT: usize = 2;

/// What a parameter is, and so what the host puts in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub &'static str);

impl Kind {
    /// Needs nothing from the host.
    pub const ACTIVATION: Self = Self("activation");
    /// Needs nothing from the host.
    pub const STATE: Self = Self("state");
    /// The entity's number, as a `u64`.
    pub const WINDOW: Self = Self("window");
    /// The value itself.
    pub const VALUE: Self = Self("value");
    /// A `ReceiveQueue` and a `SendQueue`.
    pub const PORT: Self = Self("port");
    /// A `Slice` of the slots of ports.
    pub const PORTS: Self = Self("ports");
    pub const RECEIVE_QUEUE: Self = Self("receive_queue");
    /// A `Pool` and then a `ReceiveQueue`.
    pub const POOL: Self = Self("pool");
    pub const SEND_QUEUE: Self = Self("send_queue");
    /// A `ReceiveQueue` whose buffers only the NIC can reach.
    pub const DMA_BUF_RECEIVE_QUEUE: Self = Self("dma_buf_receive_queue");
    /// A `SendQueue` whose buffers only the NIC can reach.
    pub const DMA_BUF_SEND_QUEUE: Self = Self("dma_buf_send_queue");
    pub const COMPLETION_QUEUE: Self = Self("completion_queue");
    /// A `Clock`, which the host library makes automatically.
    pub const CLOCK: Self = Self("clock");
    /// A `Timer`, which the host library makes automatically.
    pub const TIMER: Self = Self("timer");
    /// A `Slice`, as the next two are.
    pub const SLICE: Self = Self("slice");
    pub const ATOMICS: Self = Self("atomics");
    pub const LOCKED: Self = Self("locked");
    /// A `Slice` of structs whose shape names their atomics.
    pub const MIXED: Self = Self("mixed");
    /// The address of a [`Head`](crate::published::Head).
    pub const PUBLISHED: Self = Self("published");
    /// A `Slice` of [buckets](crate::flow_table::Bucket).
    pub const FLOW_TABLE: Self = Self("flow_table");
    /// A `KeyedSlice` of bytes in the heap.
    pub const PAYLOAD: Self = Self("payload");
    /// A `KeyedSlice` in host memory.
    pub const HOST_SLICE: Self = Self("host_slice");
    /// A `Ring`, as the next is.
    pub const FROM_HOST: Self = Self("from_host");
    pub const TO_HOST: Self = Self("to_host");
    /// The address of a thread's block.
    pub const WAKER: Self = Self("waker");
    /// A `Slice` of such addresses.
    pub const WAKERS: Self = Self("wakers");
}

/// What one type of parameter needs.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub kind: Kind,
    pub shape: Option<Shape>,
    /// For a slice whose elements belong to the runtime, the size of one.
    pub stride: usize,
}

impl Need {
    pub const fn of(kind: Kind) -> Self {
        Self {
            kind,
            shape: None,
            stride: 0,
        }
    }

    pub const fn shaped(kind: Kind, shape: Shape) -> Self {
        Self {
            kind,
            shape: Some(shape),
            stride: 0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    pub name: &'static str,
    pub need: Need,
    /// The slot's offset from the start of the thread's block, or of the RPC's arguments.
    pub offset: usize,
    pub size: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// `handler`, `rpc`, or `runtime` for the record that sizes a thread block without slots.
    pub kind: &'static str,
    pub name: &'static str,
    /// The size of the thread's block, or of the RPC's arguments.
    pub size: usize,
    pub parameters: &'static [Parameter],
    pub result: Option<Shape>,
}

impl Entry {
    pub const fn encoded_len(&self) -> usize {
        let mut text = Text::new(&mut []);
        self.write(&mut text);
        text.len
    }

    pub const fn encode<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        self.write(&mut Text::new(&mut bytes));
        bytes
    }

    const fn write(&self, text: &mut Text<'_>) {
        text.push("{\"format\":").number(FORMAT);
        text.push(",\"kind\":\"")
            .push(self.kind)
            .push("\",\"name\":\"")
            .push(self.name);
        text.push("\",\"size\":")
            .number(self.size)
            .push(",\"parameters\":[");
        let mut i = 0;
        while i < self.parameters.len() {
            let Parameter {
                name,
                need,
                offset,
                size,
            } = &self.parameters[i];
            text.push(if i == 0 { "{" } else { ",{" });
            text.push("\"name\":\"")
                .push(name)
                .push("\",\"kind\":\"")
                .push(need.kind.0);
            text.push("\",\"offset\":")
                .number(*offset)
                .push(",\"size\":")
                .number(*size);
            if need.stride != 0 {
                text.push(",\"stride\":").number(need.stride);
            }
            if let Some(shape) = &need.shape {
                text.push(",\"type\":\"").shape(shape).push("\"");
            }
            text.push("}");
            i += 1;
        }
        text.push("]");
        if let Some(shape) = &self.result {
            text.push(",\"result\":\"").shape(shape).push("\"");
        }
        text.push("}\n");
    }
}

/// Writes text at compile time. What does not fit is only counted, which gives the size to use.
#[derive(Debug)]
pub struct Text<'a> {
    bytes: &'a mut [u8],
    pub len: usize,
}

impl<'a> Text<'a> {
    pub const fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, len: 0 }
    }

    const fn byte(&mut self, byte: u8) {
        if self.len < self.bytes.len() {
            self.bytes[self.len] = byte;
        }
        self.len += 1;
    }

    pub const fn push(&mut self, text: &str) -> &mut Self {
        let mut i = 0;
        while i < text.len() {
            self.byte(text.as_bytes()[i]);
            i += 1;
        }
        self
    }

    pub const fn number(&mut self, number: usize) -> &mut Self {
        if number >= 10 {
            self.number(number / 10);
        }
        self.byte(b'0' + (number % 10) as u8);
        self
    }

    /// Spells a layout much as Rust does: `Route { address: [u8; 4], port: u32 }`.
    pub const fn shape(&mut self, shape: &Shape) -> &mut Self {
        match *shape {
            Shape::Scalar(name) => self.push(name),
            Shape::Array(element, len) => self
                .push("[")
                .shape(element)
                .push("; ")
                .number(len)
                .push("]"),
            Shape::Struct(name, fields) => {
                self.push(name).push(" {");
                let mut i = 0;
                while i < fields.len() {
                    self.push(if i == 0 { " " } else { ", " });
                    self.push(fields[i].0).push(": ").shape(&fields[i].1);
                    i += 1;
                }
                self.push(" }")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Plain;

    #[crate::plain]
    struct Route {
        address: [u8; 4],
        port: u32,
    }

    #[test]
    fn an_entry_is_one_line_of_json() {
        const ENTRY: Entry = Entry {
            kind: "rpc",
            name: "add_route",
            size: 40,
            parameters: &[Parameter {
                name: "route",
                need: Need::shaped(Kind::VALUE, Route::SHAPE),
                offset: 32,
                size: 8,
            }],
            result: Some(u32::SHAPE),
        };
        const LINE: [u8; ENTRY.encoded_len()] = ENTRY.encode();
        assert_eq!(
            str::from_utf8(&LINE).unwrap(),
            concat!(
                r#"{"format":2,"kind":"rpc","name":"add_route","size":40,"parameters":["#,
                r#"{"name":"route","kind":"value","offset":32,"size":8,"#,
                r#""type":"Route { address: [u8; 4], port: u32 }"}],"result":"u32"}"#,
                "\n"
            )
        );
    }
}
