#include "Frontend/Source.h"

#include "llvm/Support/ConvertUTF.h"

#include <vector>

using namespace llvm;

namespace fusec::frontend {
namespace {

using CodePoints = std::vector<UTF32>;

/// Code units of `width` bytes, with surrogate pairs joined.
CodePoints readWide(StringRef bytes, size_t width, bool bigEndian) {
  CodePoints points;
  for (; bytes.size() >= width; bytes = bytes.drop_front(width)) {
    UTF32 unit = 0;
    for (size_t i = 0; i < width; ++i)
      unit = unit << 8 | static_cast<uint8_t>(bytes[bigEndian ? i : width - 1 - i]);
    if (unit >> 10 == 0x37 && !points.empty() && points.back() >> 10 == 0x36)
      points.back() = 0x10000 + ((points.back() & 0x3FF) << 10 | (unit & 0x3FF));
    else
      points.push_back(unit);
  }
  if (!bytes.empty())
    points.push_back(UNI_REPLACEMENT_CHAR);
  return points;
}

/// Windows-1252 is Latin-1 but for a few signs, of which only the punctuation matters here.
UTF32 fromWindows1252(UTF8 byte) {
  switch (byte) {
  case 0x85:
    return 0x2026;
  case 0x91:
  case 0x92:
    return 0x2019;
  case 0x93:
  case 0x94:
    return 0x201D;
  case 0x96:
    return 0x2013;
  default:
    return byte >= 0x80 && byte < 0xA0 ? UNI_REPLACEMENT_CHAR : byte;
  }
}

CodePoints readNarrow(StringRef bytes) {
  CodePoints points;
  for (const UTF8 *next = bytes.bytes_begin(); next != bytes.bytes_end();) {
    const UTF8 *start = next;
    UTF32 point = 0;
    if (convertUTF8Sequence(&next, bytes.bytes_end(), &point, strictConversion) != conversionOK) {
      point = fromWindows1252(*start);
      next = start + 1;
    }
    points.push_back(point);
  }
  return points;
}

CodePoints readCodePoints(StringRef bytes) {
  if (bytes.starts_with(StringRef("\xFF\xFE\0\0", 4)))
    return readWide(bytes, 4, false);
  if (bytes.starts_with(StringRef("\0\0\xFE\xFF", 4)))
    return readWide(bytes, 4, true);
  // A spec starts with an ASCII character, so UTF-16 shows even without its mark.
  if (bytes.starts_with("\xFF\xFE") || (bytes.size() >= 2 && bytes[0] != 0 && bytes[1] == 0))
    return readWide(bytes, 2, false);
  if (bytes.starts_with("\xFE\xFF") || (bytes.size() >= 2 && bytes[0] == 0 && bytes[1] != 0))
    return readWide(bytes, 2, true);
  return readNarrow(bytes);
}

/// What a typographic or invisible character stands for, or null.
const char *plainForm(UTF32 point) {
  auto within = [&](UTF32 first, UTF32 last) { return point >= first && point <= last; };
  if (point == '\r' || within(0x2028, 0x2029))
    return "\n";
  if (point == '\f' || point == '\v' || point == 0xA0 || within(0x2000, 0x200A) ||
      point == 0x202F || point == 0x205F || point == 0x3000)
    return " ";
  if (point == 0xFEFF || point == 0xAD || within(0x200B, 0x200F) || point == 0x2060)
    return "";
  if (point == 0x2212 || within(0x2010, 0x2013))
    return "-";
  if (within(0x2018, 0x201A))
    return "'";
  if (within(0x201C, 0x201E))
    return "\"";
  return point == 0x2026 ? "..." : nullptr;
}

} // namespace

std::string decodeSource(StringRef bytes) {
  CodePoints points = readCodePoints(bytes);
  // DOS tools end a text file with Ctrl-Z.
  if (!points.empty() && points.back() == 0x1A)
    points.pop_back();
  std::string text;
  UTF32 previous = 0;
  for (UTF32 point : points) {
    if (std::exchange(previous, point) == '\r' && point == '\n')
      continue;
    if (const char *plain = plainForm(point)) {
      text += plain;
      continue;
    }
    char encoded[UNI_MAX_UTF8_BYTES_PER_CODE_POINT];
    char *end = encoded;
    if (ConvertCodePointToUTF8(point, end))
      text.append(encoded, end);
    else
      text += "\xEF\xBF\xBD";
  }
  return text;
}

} // namespace fusec::frontend
