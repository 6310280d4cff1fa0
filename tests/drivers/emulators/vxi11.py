"""The core channel of VXI-11, which `TCPIP::host::INSTR` speaks: ONC RPC calls in TCP records, with XDR fields."""

import struct
import time

CREATE_LINK, WRITE, READ, CLEAR, DESTROY_LINK = 10, 11, 12, 15, 23
LAST_FRAGMENT, MOST_BYTES, TIMED_OUT = 1 << 31, 4096, 15
END_FLAG, TERMINATOR_FLAG = 8, 128
COUNT_REACHED, TERMINATOR_READ, END_READ = 1, 2, 4


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def serve(connection, stream, answer):
    """`answer` takes a whole message, and returns the reply or None."""
    message = unread = b""
    while call := _record(stream):
        # Ten words of header, where the credentials are empty.
        call_id, *_, procedure = struct.unpack_from(">6I", call)
        fields, result = call[40:], words(0)
        if procedure == CREATE_LINK:
            result = words(0, 1, 0, MOST_BYTES)
        elif procedure == WRITE:
            *_, flags, size = struct.unpack_from(">5I", fields)
            assert size <= MOST_BYTES
            message, result = message + fields[20 : 20 + size], words(0, size)
            if flags & END_FLAG:
                message, unread = b"", answer(message) or b""
        elif procedure == READ:
            _, count, timeout_ms, _, flags, terminator = struct.unpack_from(">6I", fields)
            data, found = unread[:count], b""
            if flags & TERMINATOR_FLAG:
                data, found, _ = data.partition(bytes([terminator]))
            data += found
            unread = unread[len(data) :]
            if not data:
                time.sleep(timeout_ms / 1000)
            reason = COUNT_REACHED * (len(data) == count) | TERMINATOR_READ * bool(found) | END_READ * (not unread)
            result = words(0, reason, len(data)) + data + bytes(-len(data) % 4) if data else words(TIMED_OUT, 0, 0)
        else:
            assert procedure in (CLEAR, DESTROY_LINK)
            message = unread = b""
        reply = words(call_id, 1, 0, 0, 0, 0) + result
        connection.sendall(words(LAST_FRAGMENT | len(reply)) + reply)


def _record(stream):
    record = b""
    while mark := int.from_bytes(stream.read(4)):
        record += stream.read(mark & ~LAST_FRAGMENT)
        if mark & LAST_FRAGMENT:
            return record
    return b""
