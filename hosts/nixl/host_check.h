/* Whether the NIXL that loads the backend has the layout in abi.h. */
#ifndef HOSTS_NIXL_HOST_CHECK_H
#define HOSTS_NIXL_HOST_CHECK_H

#include <string>

namespace haulway
{

/*
 * Compares abi.h with the NIXL whose library holds the address `caller`. Returns how that NIXL
 * differs, or "".
 */
std::string find_layout_difference(const void *caller);

} // namespace haulway

#endif
