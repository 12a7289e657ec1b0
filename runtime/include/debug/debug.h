// On the vendor's path this name finds an inner header of libstdc++, which gives a kernel nothing.
// A convolution's reader includes it all the same.
#pragma once
